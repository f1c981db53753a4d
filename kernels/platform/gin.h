// NCCL's device API. One thread calls each function. Signals start at 0 and count rounds.
#pragma once

namespace EP_NAMESPACE {

// A build without the device API never plans EP_NET_GIN.
EP_DEVICE void gin_put(const ep_args&, uint32_t, int64_t, int64_t, int64_t) {}
EP_DEVICE void gin_put_word(const ep_args&, uint32_t, int64_t, uint32_t) {}
EP_DEVICE void gin_signal(const ep_args&, uint32_t, uint32_t) {}
EP_DEVICE uint64_t gin_read_signal(const ep_args&, uint32_t) { return 0; }

}  // namespace EP_NAMESPACE
