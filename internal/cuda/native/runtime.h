// What the host sources share.
#pragma once
#include <cuda_runtime.h>

#include "../native.h"

struct ep_cuda_rank {
  cudaStream_t stream = nullptr;
  cudaEvent_t events[EP_CUDA_EVENTS] = {};
  uint64_t* abort = nullptr;  // pinned, and mapped at abort_on_device
  void* abort_on_device = nullptr;
  char* staging = nullptr;  // pinned
};

namespace ep_native {

constexpr size_t kStagingBytes = 4 << 20;

const void* kernel_address(int kernel);

ep_cuda_error failure(const char* format, ...) __attribute__((format(printf, 1, 2)));

// Null on success.
ep_cuda_error check(const char* call, cudaError_t code);

// For clean-up, which goes on after an error.
void keep_first(ep_cuda_error& first, ep_cuda_error next);

inline void* pointer(uintptr_t address) { return reinterpret_cast<void*>(address); }

}  // namespace ep_native

#define EP_CUDA(function, ...) ep_native::check(#function, function(__VA_ARGS__))

#define EP_TRY(expression)                                  \
  do {                                                      \
    if (ep_cuda_error failed = (expression)) return failed; \
  } while (0)
