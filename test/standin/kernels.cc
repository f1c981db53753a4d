//go:build standin

#include "../emulator/native/kernels.cc"
