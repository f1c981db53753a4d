// The stand-in writes these calls to its log.
#pragma once
#include "cuda_runtime.h"

extern "C" cudaError_t cudaProfilerStart();
extern "C" cudaError_t cudaProfilerStop();
