// Device memory. Copies go through the rank's own pinned buffer and stream, so that they never
// wait for another rank's kernels.
#include <algorithm>
#include <cstring>

#include "runtime.h"

using ep_native::kStagingBytes;
using ep_native::pointer;

static_assert(sizeof(ep_cuda_ipc_handle) == sizeof(cudaIpcMemHandle_t));

ep_cuda_error ep_cuda_allocate(size_t bytes, uintptr_t* address) {
  void* memory;
  EP_TRY(EP_CUDA(cudaMalloc, &memory, bytes));
  *address = reinterpret_cast<uintptr_t>(memory);
  return nullptr;
}

ep_cuda_error ep_cuda_free(uintptr_t address) { return EP_CUDA(cudaFree, pointer(address)); }

ep_cuda_error ep_cuda_export(uintptr_t address, ep_cuda_ipc_handle* out) {
  cudaIpcMemHandle_t handle;
  EP_TRY(EP_CUDA(cudaIpcGetMemHandle, &handle, pointer(address)));
  memcpy(out, &handle, sizeof handle);
  return nullptr;
}

ep_cuda_error ep_cuda_import(const ep_cuda_ipc_handle* in, uintptr_t* address) {
  cudaIpcMemHandle_t handle;
  memcpy(&handle, in, sizeof handle);
  void* memory;
  EP_TRY(EP_CUDA(cudaIpcOpenMemHandle, &memory, handle, cudaIpcMemLazyEnablePeerAccess));
  *address = reinterpret_cast<uintptr_t>(memory);
  return nullptr;
}

ep_cuda_error ep_cuda_unimport(uintptr_t address) { return EP_CUDA(cudaIpcCloseMemHandle, pointer(address)); }

ep_cuda_error ep_cuda_read(ep_cuda_rank* rank, void* to, uintptr_t from, size_t bytes) {
  for (size_t at = 0; at < bytes; at += kStagingBytes) {
    const size_t n = std::min(kStagingBytes, bytes - at);
    EP_TRY(
        EP_CUDA(cudaMemcpyAsync, rank->staging, pointer(from + at), n, cudaMemcpyDeviceToHost, rank->stream));
    EP_TRY(EP_CUDA(cudaStreamSynchronize, rank->stream));
    memcpy(static_cast<char*>(to) + at, rank->staging, n);
  }
  return nullptr;
}

ep_cuda_error ep_cuda_write(ep_cuda_rank* rank, uintptr_t to, const void* from, size_t bytes) {
  for (size_t at = 0; at < bytes; at += kStagingBytes) {
    const size_t n = std::min(kStagingBytes, bytes - at);
    memcpy(rank->staging, static_cast<const char*>(from) + at, n);
    EP_TRY(
        EP_CUDA(cudaMemcpyAsync, pointer(to + at), rank->staging, n, cudaMemcpyHostToDevice, rank->stream));
    EP_TRY(EP_CUDA(cudaStreamSynchronize, rank->stream));
  }
  return nullptr;
}

ep_cuda_error ep_cuda_fill(ep_cuda_rank* rank, uintptr_t to, int value, size_t bytes) {
  EP_TRY(EP_CUDA(cudaMemsetAsync, pointer(to), value, bytes, rank->stream));
  return EP_CUDA(cudaStreamSynchronize, rank->stream);
}
