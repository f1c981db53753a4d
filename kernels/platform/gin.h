// NCCL's device API. One thread calls each function. Signals start at 0 and count rounds.
#pragma once
#include "gin_state.h"

namespace EP_NAMESPACE {

#ifdef EP_HAS_GIN

// Each of these holds a driver for every kind of NIC, far too much to copy into each caller.
#ifdef __CUDACC__
#define EP_GIN_CALL __device__ __noinline__
#else
#define EP_GIN_CALL inline
#endif

// Only operations on one context are ordered, and each context has its own signals. So a pair of
// ranks keeps to one, which both ends can work out. Different contexts may use different NICs.
EP_DEVICE ncclGin gin_between(const ep_gin_state& net, uint32_t peer) {
  // Scrambled, since on a rail the sum steps by whole nodes and would always pick the same one.
  const uint32_t pair = (net.comm.rank + peer) * 0x9e3779b1u >> 16;
  return ncclGin(net.comm, pair % net.comm.ginContextCount);
}

EP_GIN_CALL void gin_put_bytes(const ep_gin_state& net, uint32_t peer, int64_t to, int64_t from,
                               int64_t bytes) {
  gin_between(net, peer).put(ncclTeamWorld(net.comm), peer, net.window, to, net.window, from, bytes);
}

EP_GIN_CALL void gin_put_value(const ep_gin_state& net, uint32_t peer, int64_t to, uint32_t word) {
  gin_between(net, peer).putValue(ncclTeamWorld(net.comm), peer, net.window, to, word);
}

// Only a strong signal follows the earlier puts.
EP_GIN_CALL void gin_increment(const ep_gin_state& net, uint32_t peer, uint32_t signal) {
  gin_between(net, peer).signal(ncclTeamWorld(net.comm), peer, ncclGin_StrongSignalInc{signal});
}

EP_GIN_CALL uint64_t gin_count(const ep_gin_state& net, uint32_t peer, uint32_t signal) {
  return gin_between(net, peer).readSignal(signal);
}

EP_DEVICE const ep_gin_state& gin_state(const ep_args& args) {
  return *static_cast<const ep_gin_state*>(args.network);
}

EP_DEVICE void gin_put(const ep_args& args, uint32_t peer, int64_t to, int64_t from, int64_t bytes) {
  gin_put_bytes(gin_state(args), peer, to, from, bytes);
}

EP_DEVICE void gin_put_word(const ep_args& args, uint32_t peer, int64_t to, uint32_t word) {
  gin_put_value(gin_state(args), peer, to, word);
}

// A signal's number is its sender's rank times EP_STEPS, plus its step.
EP_DEVICE void gin_signal(const ep_args& args, uint32_t peer, uint32_t signal) {
  gin_increment(gin_state(args), peer, signal);
}

EP_DEVICE uint64_t gin_read_signal(const ep_args& args, uint32_t signal) {
  return gin_count(gin_state(args), signal / EP_STEPS, signal);
}

#else

// A build without the device API never plans EP_NET_GIN.
EP_DEVICE void gin_put(const ep_args&, uint32_t, int64_t, int64_t, int64_t) {}
EP_DEVICE void gin_put_word(const ep_args&, uint32_t, int64_t, uint32_t) {}
EP_DEVICE void gin_signal(const ep_args&, uint32_t, uint32_t) {}
EP_DEVICE uint64_t gin_read_signal(const ep_args&, uint32_t) { return 0; }

#endif

}  // namespace EP_NAMESPACE
