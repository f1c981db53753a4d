// What the host hands to kernels that use NCCL's device API, and whether the headers have that API.
#pragma once

#if __has_include(<nccl.h>)
#include <nccl.h>
#define EP_HAS_NCCL 1
#endif

// Strong signals and rail connections need headers this new.
#if defined(EP_HAS_NCCL) && NCCL_VERSION_CODE >= 23007
#include <nccl_device.h>
#define EP_HAS_GIN 1

// ep_args.network points at one of these, in device memory.
struct ep_gin_state {
  ncclDevComm comm;
  ncclWindow_t window;
};
#endif
