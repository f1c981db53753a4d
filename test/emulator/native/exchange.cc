#include "exchange.h"

#include <algorithm>
#include <cinttypes>
#include <cstring>

#include "scheduler.h"

namespace emulator {
namespace {

// Moves a message's next piece, if its mailbox is ready.
bool move_piece(Message& rest, size_t whole_bytes) {
  Mailbox& box = *rest.mailbox;
  if (__atomic_load_n(&box.full, __ATOMIC_ACQUIRE) == rest.is_send) return false;
  const size_t bytes = std::min(rest.bytes, sizeof box.piece);
  if (rest.is_send) {
    note_read(rest.data, bytes);
    memcpy(box.piece, rest.data, bytes);
    box.message_bytes = whole_bytes;
    box.ordering.release();
  } else {
    if (box.message_bytes != whole_bytes) {
      fail("a send of %" PRIu64 " bytes met a receive of %zu", box.message_bytes, whole_bytes);
    }
    box.ordering.acquire();
    note_write(rest.data, bytes);
    memcpy(rest.data, box.piece, bytes);
  }
  __atomic_store_n(&box.full, rest.is_send, __ATOMIC_RELEASE);
  __atomic_fetch_add(rest.peer_doorbell, 1, __ATOMIC_RELEASE);
  rest.data += bytes, rest.bytes -= bytes;
  return true;
}

}  // namespace

bool exchange(const std::vector<Message>& messages, const uint64_t* doorbell,
              const std::function<bool()>& give_up) {
  std::vector<Message> rest = messages;
  for (;;) {
    if (give_up()) return false;
    const uint64_t rung = __atomic_load_n(doorbell, __ATOMIC_ACQUIRE);
    bool moved = false;
    std::vector<std::pair<Mailbox*, bool>> in_use;
    for (size_t i = 0; i < rest.size(); i++) {
      const std::pair end(rest[i].mailbox, rest[i].is_send);
      if (!rest[i].bytes || std::count(in_use.begin(), in_use.end(), end)) continue;
      in_use.push_back(end);
      moved |= move_piece(rest[i], messages[i].bytes);
    }
    if (in_use.empty()) return true;
    moved ? yield() : sleep_on(doorbell, rung);
  }
}

}  // namespace emulator
