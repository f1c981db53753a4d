//go:build standin

#include "../emulator/native/engine.cc"
