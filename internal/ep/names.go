// Package ep is the vocabulary that every other package shares. It imports nothing of ours.
//
// A rank is one GPU's worth of work. A node is a group of ranks that can load and store each
// other's memory. A slot holds one copy of an expert. A round is a dispatch, then a combine.
package ep

import (
	"fmt"
	"strings"
)

// KernelType names a dispatch and combine protocol.
type KernelType string

// The kernel types.
const (
	IntraNode     KernelType = "IntraNode"
	IntraNodeLL   KernelType = "IntraNodeLL"
	InterNode     KernelType = "InterNode"
	InterNodeV1   KernelType = "InterNodeV1"
	InterNodeV1LL KernelType = "InterNodeV1LL"
	AsyncLL       KernelType = "AsyncLL"
	NCCL          KernelType = "NCCL"
)

// KernelTypes lists the kernel types in the order that tables show them.
var KernelTypes = []KernelType{IntraNode, IntraNodeLL, InterNode, InterNodeV1, InterNodeV1LL, AsyncLL, NCCL}

// IntraNodeOnly reports whether the type needs all ranks on one node.
func (k KernelType) IntraNodeOnly() bool { return k == IntraNode || k == IntraNodeLL }

// ForNetwork reports whether the type exists to cross nodes, and so splits a lone node in two.
func (k KernelType) ForNetwork() bool { return k == InterNode || k.TwoHop() || k == AsyncLL }

// TwoHop reports whether rows reach another node's ranks through a forwarder there.
func (k KernelType) TwoHop() bool { return k == InterNodeV1 || k == InterNodeV1LL }

// DType is the element type of a row.
type DType string

// The element types.
const (
	BF16 DType = "bf16"
	FP8  DType = "fp8_e4m3"
	FP4  DType = "fp4"
)

// DTypes lists the element types.
var DTypes = []DType{BF16, FP8, FP4}

// Bytes is the size of n elements.
func (d DType) Bytes(n int) int {
	switch d {
	case FP4:
		return (n + 1) / 2
	case FP8:
		return n
	default:
		return 2 * n
	}
}

// ScaleDim is the number of 4-byte scale words that the format carries for a row of n elements:
// a float32 per 128 values for fp8, and a byte per 16 values for fp4 (NVFP4).
func (d DType) ScaleDim(n int) int {
	switch d {
	case FP4:
		return CeilDiv(n, 64)
	case FP8:
		return CeilDiv(n, ScaleBlock)
	default:
		return 0
	}
}

// QuantType says how combine narrows bf16 rows on the wire.
type QuantType string

// The ways to quantise combine.
const (
	QuantNone      QuantType = "none"
	QuantDirect    QuantType = "fp8_direct_cast"
	QuantBlockwise QuantType = "fp8_blockwise"
)

// QuantTypes lists the ways to quantise combine.
var QuantTypes = []QuantType{QuantNone, QuantDirect, QuantBlockwise}

// ScaleBlock is the number of values that share a scale in blockwise fp8.
const ScaleBlock = 128

// Routing names the way tokens choose experts.
type Routing string

// The routings.
const (
	Random           Routing = "random"
	RoundRobin       Routing = "round_robin"
	RemoteRoundRobin Routing = "remote_round_robin"
	Spread           Routing = "spread"
	AllToOne         Routing = "all_to_one"
	Grouped          Routing = "grouped"
	Zipf             Routing = "zipf"
	// Recorded is the routing of a case that follows --routing-trace.
	Recorded Routing = "trace"
)

// Routings lists the values of --routing.
var Routings = []Routing{Random, RoundRobin, RemoteRoundRobin, Spread, AllToOne, Grouped, Zipf}

// InputDist names the distribution of input values.
type InputDist string

// The input distributions.
const (
	// Exact draws values whose sums are exact in any order.
	Exact     InputDist = "exact"
	Normal    InputDist = "normal"
	Uniform   InputDist = "uniform"
	LogNormal InputDist = "lognormal"
	TwoBucket InputDist = "two_bucket"
)

// InputDists lists the input distributions.
var InputDists = []InputDist{Exact, Normal, Uniform, LogNormal, TwoBucket}

// Cache says what the caches hold when a round starts.
type Cache string

// The cache states.
const (
	Warm Cache = "warm"
	Cold Cache = "cold"
)

// Caches lists the cache states.
var Caches = []Cache{Warm, Cold}

// Policy names an algorithm that places experts in slots.
type Policy string

// The placement policies.
const (
	PolicyBalanced Policy = "balanced"
	PolicyDeepSeek Policy = "deepseek"
)

// Policies lists the placement policies, the default first.
var Policies = []Policy{PolicyBalanced, PolicyDeepSeek}

// Scope says whether experts are placed over all ranks at once, or group by group within nodes.
type Scope string

// The placement scopes.
const (
	ScopeGlobal Scope = "global"
	ScopeNode   Scope = "node"
)

// Scopes lists the placement scopes, the default first.
var Scopes = []Scope{ScopeGlobal, ScopeNode}

// BackendName names where kernels run.
type BackendName string

// The backends.
const (
	AutoBackend BackendName = "auto"
	CUDA        BackendName = "cuda"
	CPU         BackendName = "cpu"
)

// BackendNames lists the values of --backend.
var BackendNames = []BackendName{AutoBackend, CUDA, CPU}

// Transport names a way for rows to reach another rank.
type Transport string

// The transports.
const (
	AutoTransport Transport = "auto"
	SharedMemory  Transport = "shm"           // CPU, within a node
	TCP           Transport = "tcp"           // CPU, between nodes
	PeerAccess    Transport = "p2p"           // GPUs of one process
	CUDAIPC       Transport = "ipc"           // GPUs of one host, a process each
	NCCLWindow    Transport = "lsa"           // GPUs of one NVLink domain, through NCCL's windows
	GIN           Transport = "gin"           // GPUs of different nodes, through NCCL's device API
	SendRecv      Transport = "sendrecv"      // any GPUs, through ncclSend and ncclRecv
	DeviceMemory  Transport = "device-memory" // emulated nodes whose GPUs can reach each other
)

// Transports lists the values of --transport.
var Transports = []Transport{AutoTransport, SharedMemory, TCP, PeerAccess, CUDAIPC, NCCLWindow, GIN, SendRecv, DeviceMemory}

// Parse finds text among the choices, in any letter case and with - and _ alike.
func Parse[T ~string](text string, choices []T) (T, error) {
	fold := func(s string) string { return strings.ReplaceAll(strings.ToLower(strings.TrimSpace(s)), "-", "_") }
	for _, choice := range choices {
		if fold(string(choice)) == fold(text) {
			return choice, nil
		}
	}
	return "", fmt.Errorf("%q is not one of %s", text, strings.Join(Names(choices), ", "))
}

// Names returns the choices as plain strings.
func Names[T ~string](choices []T) []string {
	names := make([]string, len(choices))
	for i, choice := range choices {
		names[i] = string(choice)
	}
	return names
}
