// What dlopen and dlsym would find.
#include <nccl_device.h>

#include <map>
#include <string>

#include "settings.h"
#include "standin.h"

#define STANDIN_EXPORT(function) \
  { #function, reinterpret_cast < void*>(&function) }

bool standin::has_nccl() { return settings().nccl_version != 0; }

void* standin::nccl_function(const char* name) {
  static const auto& functions = *new std::map<std::string, void*>{
      STANDIN_EXPORT(ncclGetVersion),
      STANDIN_EXPORT(ncclGetErrorString),
      STANDIN_EXPORT(ncclGetLastError),
      STANDIN_EXPORT(ncclGetUniqueId),
      STANDIN_EXPORT(ncclCommInitRankConfig),
      STANDIN_EXPORT(ncclCommGetAsyncError),
      STANDIN_EXPORT(ncclCommFinalize),
      STANDIN_EXPORT(ncclCommDestroy),
      STANDIN_EXPORT(ncclCommAbort),
      STANDIN_EXPORT(ncclGroupStart),
      STANDIN_EXPORT(ncclGroupEnd),
      STANDIN_EXPORT(ncclSend),
      STANDIN_EXPORT(ncclRecv),
      STANDIN_EXPORT(ncclMemAlloc),
      STANDIN_EXPORT(ncclMemFree),
      STANDIN_EXPORT(ncclCommWindowRegister),
      STANDIN_EXPORT(ncclCommWindowDeregister),
      STANDIN_EXPORT(ncclCommQueryProperties),
      STANDIN_EXPORT(ncclGetPeerDevicePointer),
      STANDIN_EXPORT(ncclDevCommCreate),
      STANDIN_EXPORT(ncclDevCommDestroy),
  };
  const auto found = functions.find(name);
  return found == functions.end() ? nullptr : found->second;
}
