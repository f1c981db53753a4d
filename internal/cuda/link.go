//go:build cuda && !standin

package cuda

// CMake builds the first library, and says where both are.

// #cgo LDFLAGS: -lepbench_cuda -lcudart_static -l:libstdc++.a -ldl -lrt -lpthread -lm
import "C"
