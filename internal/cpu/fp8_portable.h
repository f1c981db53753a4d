// Sums with fp8 on either side, as plain loops over a block of columns that are left to the vectoriser.
#pragma once
#include "rows.h"

namespace ep_cpu::portable {

template <int kFormat>
EP_DEVICE void add_block(float* __restrict sum, const char* row, uint32_t columns, uint32_t first) {
  if constexpr (kFormat == EP_BF16) {
    const uint16_t* const codes = reinterpret_cast<const uint16_t*>(row) + first;
    for (uint32_t i = 0; i < EP_SCALE_BLOCK; i++) sum[i] += from_bf16(codes[i]);
  } else {
    const uint8_t* const codes = reinterpret_cast<const uint8_t*>(row) + first;
    float scale = 1;
    if (kFormat == EP_FP8_BLOCKS)
      scale = reinterpret_cast<const float*>(row + columns)[first / EP_SCALE_BLOCK];
    for (uint32_t i = 0; i < EP_SCALE_BLOCK; i++) sum[i] += from_fp8(codes[i]) * scale;
  }
}

template <int kFormat>
EP_DEVICE void store_block(const float* __restrict sum, char* row, uint32_t columns, uint32_t first) {
  if constexpr (kFormat == EP_BF16) {
    uint16_t* const codes = reinterpret_cast<uint16_t*>(row) + first;
    for (uint32_t i = 0; i < EP_SCALE_BLOCK; i++) codes[i] = to_bf16(sum[i]);
  } else {
    float factor = 1;
    if (kFormat == EP_FP8_BLOCKS) {
      uint32_t largest = 0;
      for (uint32_t i = 0; i < EP_SCALE_BLOCK; i++) {
        largest = magnitude_bits(sum[i]) > largest ? magnitude_bits(sum[i]) : largest;
      }
      const float scale = block_scale(as_float(largest));
      reinterpret_cast<float*>(row + columns)[first / EP_SCALE_BLOCK] = scale;
      factor = 1.0f / scale;
    }
    uint8_t* const codes = reinterpret_cast<uint8_t*>(row) + first;
    for (uint32_t i = 0; i < EP_SCALE_BLOCK; i++) codes[i] = to_fp8(sum[i] * factor);
  }
}

template <int kFrom, int kTo>
void sum_blocks(char* to, char* const* from, uint32_t n, uint32_t columns) {
  for (uint32_t first = 0; first < columns; first += EP_SCALE_BLOCK) {
    alignas(64) float sum[EP_SCALE_BLOCK] = {};
    for (uint32_t r = 0; r < n; r++) add_block<kFrom>(sum, from[r], columns, first);
    store_block<kTo>(sum, to, columns, first);
  }
}

}  // namespace ep_cpu::portable
