// Two-sided traffic: one group of sends and receives.
#pragma once
#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "sanitizers.h"

namespace emulator {

// Carries messages from one rank to one peer, a piece at a time. It starts as zeros, and may be shared
// between processes. A send ends once its last piece is in here, so it proves nothing about the receiver.
struct Mailbox {
  uint64_t full;
  uint64_t message_bytes;
  Ordering ordering;
  char piece[16 << 10];
};

struct Message {
  Mailbox* mailbox;
  bool is_send;
  char* data;
  size_t bytes;
  // Changes whenever the peer has filled or emptied a mailbox.
  uint64_t* peer_doorbell;
};

// Moves all messages, those of one mailbox in order, and returns true. It returns false as soon as
// give_up does. The sizes of a send and its receive must agree.
bool exchange(const std::vector<Message>& messages, const uint64_t* doorbell,
              const std::function<bool()>& give_up);

}  // namespace emulator
