//go:build standin

#include "runtime/all.cc"
