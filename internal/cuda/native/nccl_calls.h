// Calls into the NCCL that was loaded at run time.
#pragma once
#include "../../../kernels/platform/gin_state.h"
#include "runtime.h"

#ifdef EP_HAS_NCCL

// NCCL writes to its out-parameters from another thread, after the call has returned.
struct ep_nccl_comm {
  ncclComm_t handle = nullptr;
  const char* started = "";  // the latest call, which a late error belongs to
};

namespace ep_native {

// Null if the library lacks it.
void* nccl_symbol(const char* name);

// Null on success, and for a call that is still in progress.
ep_cuda_error check_nccl(const char* call, ncclResult_t code);

template <class Function, class... Values>
ep_cuda_error call_nccl(const char* name, Values... values) {
  const auto function = reinterpret_cast<Function>(nccl_symbol(name));
  return function ? check_nccl(name, function(values...)) : failure("this NCCL has no %s", name);
}

}  // namespace ep_native

// The header gives the function's type, and the binary has no reference to it.
#define EP_NCCL(function, ...) ep_native::call_nccl<decltype(&function)>(#function, ##__VA_ARGS__)
#define EP_NCCL_START(comm, function, ...) ((comm)->started = #function, EP_NCCL(function, ##__VA_ARGS__))

#endif
