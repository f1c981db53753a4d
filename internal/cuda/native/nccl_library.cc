// Finds NCCL at run time, so that the binary starts without it.
#include <dlfcn.h>

#include <cstdio>

#include "nccl_calls.h"

#ifdef EP_HAS_NCCL

namespace ep_native {

static void* nccl_library;  // never closed

void* nccl_symbol(const char* name) { return nccl_library ? dlsym(nccl_library, name) : nullptr; }

static void* open_nccl(const char* path) {
  constexpr int kFlags = RTLD_NOW | RTLD_LOCAL;
  if (*path) return dlopen(path, kFlags);
#ifdef EP_NCCL_BUILT_WITH
  // The device API needs the very version that the kernels were compiled with.
  if (void* const same = dlopen(EP_NCCL_BUILT_WITH, kFlags)) return same;
#endif
  return dlopen("libnccl.so.2", kFlags);
}

}  // namespace ep_native

ep_cuda_error ep_nccl_load(const char* path, ep_nccl_library* library) {
  *library = {};
  library->header_version = NCCL_VERSION_CODE;
#ifdef EP_HAS_GIN
  library->header_has_device_api = 1;
#endif
  ep_native::nccl_library = ep_native::open_nccl(path);
  if (!ep_native::nccl_library) return ep_native::failure("%s", dlerror());
  EP_TRY(EP_NCCL(ncclGetVersion, &library->library_version));
  Dl_info where;
  if (dladdr(ep_native::nccl_symbol("ncclGetVersion"), &where)) {
    snprintf(library->path, sizeof library->path, "%s", where.dli_fname);
  }
  return nullptr;
}

#endif
