#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "runtime.h"

namespace ep_native {

ep_cuda_error failure(const char* format, ...) {
  char text[1024];
  va_list values;
  va_start(values, format);
  vsnprintf(text, sizeof text, format, values);
  va_end(values);
  char* const copy = strdup(text);
  if (!copy) abort();  // null would mean success
  return copy;
}

ep_cuda_error check(const char* call, cudaError_t code) {
  if (code == cudaSuccess) return nullptr;
  cudaGetLastError();  // or a later caller would take the error for its own
  return failure("%s: %s (%s)", call, cudaGetErrorString(code), cudaGetErrorName(code));
}

void keep_first(ep_cuda_error& first, ep_cuda_error next) {
  if (first) {
    free(next);
  } else {
    first = next;
  }
}

}  // namespace ep_native
