#pragma once
#include "../../kernels/platform/platform.h"

namespace ep_cpu {

const RowOps& row_ops(uint32_t isa, bool streaming);

}  // namespace ep_cpu
