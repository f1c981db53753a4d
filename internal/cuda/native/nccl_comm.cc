// NCCL's host API.
#include <cstring>

#include "nccl_calls.h"

#ifdef EP_HAS_NCCL

static_assert(sizeof(ep_nccl_id) == sizeof(ncclUniqueId));

ep_cuda_error ep_native::check_nccl(const char* call, ncclResult_t code) {
  if (code == ncclSuccess || code == ncclInProgress) return nullptr;
  const auto describe = reinterpret_cast<decltype(&ncclGetErrorString)>(nccl_symbol("ncclGetErrorString"));
  const auto warning = reinterpret_cast<decltype(&ncclGetLastError)>(nccl_symbol("ncclGetLastError"));
  const char* const detail = warning ? warning(nullptr) : "";
  return failure("%s: %s (NCCL error %d)%s%s", call, describe ? describe(code) : "failed", int(code),
                 *detail ? ": " : "", detail);
}

ep_cuda_error ep_nccl_new_id(ep_nccl_id* out) {
  ncclUniqueId id;
  EP_TRY(EP_NCCL(ncclGetUniqueId, &id));
  memcpy(out, &id, sizeof id);
  return nullptr;
}

ep_cuda_error ep_nccl_open(const ep_nccl_id* in, int rank, int ranks, ep_nccl_comm** out) {
  ep_nccl_comm* const comm = *out = new ep_nccl_comm;
  ncclUniqueId id;
  memcpy(&id, in, sizeof id);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;  // a call that blocks cannot be aborted
  return EP_NCCL_START(comm, ncclCommInitRankConfig, &comm->handle, ranks, id, rank, &config);
}

ep_cuda_error ep_nccl_done(ep_nccl_comm* comm, int* done) {
  ncclResult_t state;
  EP_TRY(EP_NCCL(ncclCommGetAsyncError, comm->handle, &state));
  *done = state == ncclSuccess;
  return ep_native::check_nccl(comm->started, state);
}

ep_cuda_error ep_nccl_exchange(ep_nccl_comm* comm, ep_cuda_rank* rank, const ep_nccl_message* messages,
                               int n) {
  EP_TRY(EP_NCCL(ncclGroupStart));
  ep_cuda_error error = nullptr;
  for (const ep_nccl_message* m = messages; m < messages + n && !error; m++) {
    void* const data = ep_native::pointer(m->address);
    error = m->is_send ? EP_NCCL(ncclSend, data, m->bytes, ncclUint8, m->peer, comm->handle, rank->stream)
                       : EP_NCCL(ncclRecv, data, m->bytes, ncclUint8, m->peer, comm->handle, rank->stream);
  }
  ep_native::keep_first(error, EP_NCCL_START(comm, ncclGroupEnd));
  return error;
}

ep_cuda_error ep_nccl_finalize(ep_nccl_comm* comm) {
  return EP_NCCL_START(comm, ncclCommFinalize, comm->handle);
}

ep_cuda_error ep_nccl_close(ep_nccl_comm* comm, int finalized) {
  ep_cuda_error error = nullptr;
  if (comm->handle)
    error = finalized ? EP_NCCL(ncclCommDestroy, comm->handle) : EP_NCCL(ncclCommAbort, comm->handle);
  delete comm;
  return error;
}

#endif
