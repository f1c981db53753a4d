// What takes the place of nvcc's kernels and of the NCCL library.
#pragma once

namespace standin {

const void* kernel_address(int id);

// Whether there is an NCCL to load, and its functions by name.
bool has_nccl();
void* nccl_function(const char* name);

}  // namespace standin
