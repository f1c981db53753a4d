//go:build cuda

package cuda

// #include <stdlib.h>
// #include "native.h"
import "C"

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"
	"unsafe"

	"epbench/internal/cuda/setup"
	"epbench/internal/ep"
)

// Built reports whether this binary has the CUDA backend.
const Built = true

const (
	// probeLimit is generous: without persistence mode, a driver takes seconds to wake each GPU.
	probeLimit = time.Minute

	queuesVariable = "CUDA_DEVICE_MAX_CONNECTIONS"
	ncclVariable   = "EPBENCH_NCCL"

	// NCCL remembers a graph's buffers by address for a while after the graph has gone, and the next
	// case's window may get the same address.
	registerVariable = "NCCL_GRAPH_REGISTER"

	// oldestNCCL has the communicators that do not block, with their early faults mended.
	oldestNCCL = 21903
)

// Probe counts the usable GPUs, or says why there are none.
func Probe() (gpus int, err error) {
	system, err := probeOnce()
	if err != nil {
		return 0, err
	}
	return int(system.devices), nil
}

var probeOnce = sync.OnceValues(func() (C.ep_cuda_system, error) {
	// Ranks that share a GPU each need a hardware queue. CUDA reads this at its first call.
	if os.Getenv(queuesVariable) == "" {
		if err := os.Setenv(queuesVariable, strconv.Itoa(setup.MaxQueues)); err != nil {
			return C.ep_cuda_system{}, err
		}
	}
	var system C.ep_cuda_system
	answer := make(chan error, 1)
	go func() { answer <- check(C.ep_cuda_probe(&system)) }()
	select {
	case err := <-answer:
		return system, explain(system, err)
	case <-time.After(probeLimit):
		return C.ep_cuda_system{}, ep.Machinef("the NVIDIA driver did not answer in %s: check nvidia-smi", probeLimit)
	}
})

func explain(system C.ep_cuda_system, err error) error {
	switch system.state {
	case C.EP_CUDA_USABLE:
		return nil
	case C.EP_CUDA_NO_DRIVER:
		return ep.Machinef("no NVIDIA driver was found: libcuda.so.1 cannot be loaded")
	case C.EP_CUDA_OLD_DRIVER:
		return ep.Machinef("the NVIDIA driver supports CUDA %s, and this binary has CUDA %s: update the driver, or build with an older toolkit",
			cudaVersion(system.driver_version), cudaVersion(system.runtime_version))
	case C.EP_CUDA_NO_DEVICE:
		if visible, set := os.LookupEnv("CUDA_VISIBLE_DEVICES"); set {
			return ep.Machinef("CUDA sees no GPU, with CUDA_VISIBLE_DEVICES=%q", visible)
		}
		return ep.Machinef("CUDA sees no GPU: under Slurm, ask for some with --gpus-per-node")
	default:
		return fmt.Errorf("CUDA cannot start: %w", err)
	}
}

// hardwareQueues is how many of a process's streams can run on a GPU without waiting for another.
func hardwareQueues() int {
	const cudaDefault = 8
	n, err := strconv.Atoi(os.Getenv(queuesVariable))
	if err != nil || n < 1 {
		return cudaDefault
	}
	return min(n, setup.MaxQueues)
}

// Runtime names the versions of the CUDA runtime, the driver and NCCL.
func Runtime() string {
	system, _ := probeOnce()
	driver, nccl := "no driver", "no NCCL"
	if system.driver_version != 0 {
		driver = "driver for CUDA " + cudaVersion(system.driver_version)
	}
	if version := NCCLInfo().Library; version != "" {
		nccl = "NCCL " + version
	}
	return fmt.Sprintf("CUDA %s, %s, %s", cudaVersion(system.runtime_version), driver, nccl)
}

// NCCLInfo says which of NCCL's APIs can be used.
func NCCLInfo() NCCL { return loadNCCL() }

var loadNCCL = sync.OnceValue(func() NCCL {
	path := C.CString(os.Getenv(ncclVariable))
	defer C.free(unsafe.Pointer(path))
	var library C.ep_nccl_library
	err := check(C.ep_nccl_load(path, &library))

	info := NCCL{Header: ncclVersion(library.header_version), Library: ncclVersion(library.library_version), Path: C.GoString(&library.path[0])}
	switch {
	case library.header_version == 0:
		info.NoHostAPI = "this binary was built without NCCL: set NCCL_HOME and build it again"
	case err != nil:
		info.NoHostAPI = fmt.Sprintf("NCCL cannot be loaded (%v): set %s to the path of libnccl.so.2", err, ncclVariable)
	case cmp.Or(os.Getenv(registerVariable), "0") != "0" || os.Setenv(registerVariable, "0") != nil:
		info.NoHostAPI = registerVariable + " would let NCCL use a freed window: unset it"
	case library.library_version < oldestNCCL:
		info.NoHostAPI = fmt.Sprintf("%s is NCCL %s: set %s to the path of %s or later", info.Path, info.Library, ncclVariable, ncclVersion(oldestNCCL))
	}
	switch {
	case info.NoHostAPI != "":
		info.NoDeviceAPI = info.NoHostAPI
	case library.header_has_device_api == 0:
		info.NoDeviceAPI = fmt.Sprintf("this binary was built with NCCL %s, too old for the device API: build it with 2.30.7 or later", info.Header)
	case library.library_version != library.header_version:
		info.NoDeviceAPI = fmt.Sprintf("NCCL's device API needs the version that this binary was built with, %s, and %s is %s: set %s to the path of that version, or build again",
			info.Header, info.Path, info.Library, ncclVariable)
	}
	return info
})

func cudaVersion(code C.int) string { return fmt.Sprintf("%d.%d", code/1000, code%1000/10) }

func ncclVersion(code C.int) string {
	switch {
	case code == 0:
		return ""
	case code < 10000: // up to 2.8
		return fmt.Sprintf("%d.%d.%d", code/1000, code/100%10, code%100)
	default:
		return fmt.Sprintf("%d.%d.%d", code/10000, code/100%100, code%100)
	}
}
