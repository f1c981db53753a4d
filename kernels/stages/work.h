// How work is shared among blocks and warps. Any of their counts may be 1.
#pragma once
#include "../platform/platform.h"

namespace EP_NAMESPACE {

EP_DEVICE uint32_t lane_index() { return thread_index() % kLanes; }
EP_DEVICE uint32_t warp_index() { return thread_index() / kLanes; }
EP_DEVICE uint32_t block_warps() { return block_threads() / kLanes; }
EP_DEVICE uint32_t lesser(uint32_t a, uint32_t b) { return a < b ? a : b; }
EP_DEVICE uint32_t greater(uint32_t a, uint32_t b) { return a > b ? a : b; }

// How many lanes below this one are in a ballot.
EP_DEVICE uint32_t place_in(uint32_t ballot) { return count_bits(ballot & ((1u << lane_index()) - 1)); }

struct Range {
  uint32_t begin, end;
  EP_DEVICE uint32_t size() const { return end - begin; }
};

// One of `parts` equal parts of a range, in whole units. The last part ends where the range does.
EP_DEVICE Range share(Range whole, uint32_t part, uint32_t parts, uint32_t unit = 1) {
  if (parts == 1) return whole;
  const uint32_t units = (whole.size() + unit - 1) / unit, each = units / parts, extra = units % parts;
  const uint32_t first = part * each + lesser(part, extra), last = first + each + (part < extra);
  return {lesser(whole.begin + first * unit, whole.end), lesser(whole.begin + last * unit, whole.end)};
}

EP_DEVICE Range block_share(Range whole, uint32_t unit = 1) {
  return share(whole, block_index(), grid_blocks(), unit);
}

// Gives the block's warps equal runs of these rows' granules, so that many rows go whole to a warp
// and a single row is split among all. Calls visit(row, begin, end) with all lanes.
template <class Visit>
EP_DEVICE void for_each_piece(Range rows, uint32_t row_length, uint32_t granule, Visit visit) {
  const uint32_t per_row = (row_length + granule - 1) / granule;
  // A window that held 2^32 granules would be larger than any device.
  const Range mine = share({0, rows.size() * per_row}, warp_index(), block_warps());
  uint32_t row = rows.begin + mine.begin / per_row, first = mine.begin % per_row;
  for (uint32_t left = mine.size(); left; row++, first = 0) {
    const uint32_t granules = lesser(left, per_row - first);
    visit(row, first * granule, lesser((first + granules) * granule, row_length));
    left -= granules;
  }
}

}  // namespace EP_NAMESPACE
