// The only file that is compiled with sanitizers.
#include "kernels.h"

#include "registry.h"

EmulatedKernel emulated_kernel(int id) { return ep_emulated::kKernels[id]; }
