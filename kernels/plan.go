package kernels

// #include "abi.h"
import "C"

import (
	"slices"
	"time"
	"unsafe"

	"epbench/internal/ep"
)

// Plan is how one rank runs one case.
type Plan struct {
	Layout
	setup   ep.Setup
	c       ep.Case
	rank    int
	options Options
	// reach groups the ranks that kernels can reach by pointer. It is the case's nodes, except
	// that ranks which meet only through NCCL each stand alone.
	reach ep.Topology
}

// NewPlan plans a case for one rank.
func NewPlan(setup ep.Setup, rank int, o Options) *Plan {
	p := &Plan{Layout: NewLayout(setup.Case, o), setup: setup, c: setup.Case, rank: rank, options: o, reach: setup.Case.NodeSizes}
	if setup.Peer == ep.SendRecv {
		p.reach = ep.EvenNodes(p.c.WorldSize, 1)
	}
	return p
}

// UsefulBlocks is the number of blocks beyond which a phase has no rows left to share out.
func UsefulBlocks(c ep.Case) (dispatch, combine int) {
	dispatch = c.MaxTokens
	if c.KernelType.TwoHop() {
		dispatch *= max(1, countSegments(c).guests)
	}
	if c.ZeroCopy && c.QuantType == ep.QuantNone {
		return dispatch, dispatch
	}
	return dispatch, max(dispatch, c.MaxTokens*min(c.TopK, c.WorldSize))
}

// WindowSpec describes the window that the plan needs.
func (p *Plan) WindowSpec(timeout time.Duration) ep.WindowSpec {
	params := p.params()
	return ep.WindowSpec{
		Setup:        p.setup,
		Bytes:        p.Bytes,
		Params:       C.GoBytes(unsafe.Pointer(&params), C.sizeof_ep_plan),
		NetworkPeers: p.networkPeers(),
		Inbound:      p.Inbound(),
		Timeout:      timeout,
	}
}

func (p *Plan) near(a, b int) bool { return p.reach.Node(a) == p.reach.Node(b) }

// hop is the rank to which origin sends a row that is meant for destination.
func (p *Plan) hop(origin, destination int) int {
	if p.c.KernelType.TwoHop() && !p.near(origin, destination) {
		return p.reach.Forwarder(origin, p.reach.Node(destination))
	}
	return destination
}

// sendsTo reports whether dispatch goes over the network from one rank to another.
func (p *Plan) sendsTo(from, to int) bool { return !p.near(from, to) && p.hop(from, to) == to }

func (p *Plan) networkPeers() []int {
	var peers []int
	for rank := range p.c.WorldSize {
		if p.sendsTo(p.rank, rank) || p.sendsTo(rank, p.rank) {
			peers = append(peers, rank)
		}
	}
	return peers
}

// seat is origin's seat at the rank through which its rows reach destination.
func (p *Plan) seat(origin, destination int) int {
	if !p.c.KernelType.TwoHop() {
		return 0
	}
	return slices.Index(seatedAt(p.reach, p.reach.Forwarder(origin, p.reach.Node(destination))), origin)
}

// pulls reports whether combine reads rows in place on peers.
func (p *Plan) pulls() bool {
	return p.c.ZeroCopy && p.c.QuantType == ep.QuantNone && p.c.KernelType != ep.NCCL
}

// A chunk is long enough to pay for its signal.
const leastChunkTokens = 32

func (p *Plan) chunkTokens() int {
	if p.c.KernelType != ep.InterNodeV1 {
		return p.c.MaxTokens
	}
	return max(leastChunkTokens, ep.CeilDiv(p.c.MaxTokens, C.EP_MAX_CHUNKS))
}

var (
	formats  = map[ep.DType]C.uint8_t{ep.BF16: C.EP_BF16, ep.FP8: C.EP_FP8, ep.FP4: C.EP_FP4}
	networks = map[ep.Transport]C.uint8_t{
		"": C.EP_NET_NONE, ep.DeviceMemory: C.EP_NET_MEMORY, ep.TCP: C.EP_NET_TCP, ep.GIN: C.EP_NET_GIN, ep.SendRecv: C.EP_NET_SENDRECV,
	}
)

func (p *Plan) params() C.ep_plan {
	type u32 = C.uint32_t
	c, node := p.c, p.reach.Node(p.rank)
	params := C.ep_plan{
		at:              p.offsets(),
		scratch_bytes:   C.int64_t(p.Scratch.Bytes),
		first_epoch:     C.uint64_t(p.options.FirstEpoch),
		slot_reciprocal: C.uint64_t(ep.CeilDiv(int64(1)<<32, int64(c.SlotsPerRank()))),

		rank: u32(p.rank), ranks: u32(c.WorldSize), node_first: u32(p.reach.First(node)), node_size: u32(p.reach[node]),
		slots_per_rank: u32(c.SlotsPerRank()), topk: u32(c.TopK), hidden: u32(c.HiddenDim), columns: u32(p.Columns),
		max_tokens: u32(c.MaxTokens), segment_rows: u32(c.SegmentRows()), return_rows: u32(p.returnRows),
		chunks: u32(ep.CeilDiv(c.MaxTokens, p.chunkTokens())), chunk_tokens: u32(p.chunkTokens()),
		record_bytes: u32(p.RecordBytes), origin_offset: u32(p.OriginOffset),
		expert_row_bytes: u32(p.ExpertRowBytes), wire_row_bytes: u32(p.WireRowBytes),
		stamp_rounds: u32(p.stampRounds), trace_events: u32(p.options.TraceEvents),

		dispatch_format: formats[c.DType], expert_format: formats[c.CombineDType], wire_format: formats[c.CombineDType],
		network:   networks[p.setup.Network],
		dense:     bit(c.KernelType == ep.IntraNode),
		two_hop:   bit(c.KernelType.TwoHop()),
		broadcast: bit(c.KernelType == ep.InterNodeV1LL),
		packed:    bit(c.KernelType == ep.NCCL),
		pull:      bit(p.pulls()),
	}
	switch c.QuantType {
	case ep.QuantDirect:
		params.wire_format = C.EP_FP8
	case ep.QuantBlockwise:
		params.wire_format = C.EP_FP8_BLOCKS
	}
	p.fillRankTables(&params)
	return params
}

func (p *Plan) fillRankTables(params *C.ep_plan) {
	seated := []int{p.rank}
	if p.c.KernelType.TwoHop() {
		seated = seatedAt(p.reach, p.rank)
	}
	params.seats = C.uint32_t(len(seated))
	for seat, origin := range seated {
		params.seated[seat] = C.uint8_t(origin)
	}
	for rank := range p.c.WorldSize {
		reducer := rank
		if p.c.KernelType.TwoHop() {
			reducer = p.reach.Forwarder(rank, p.reach.Node(p.rank))
		}
		params.hop[rank] = C.uint8_t(p.hop(p.rank, rank))
		params.role[rank] = bit(p.sendsTo(p.rank, rank))*C.EP_SENDS_TO | bit(p.sendsTo(rank, p.rank))*C.EP_HEARS_FROM
		params.node_of[rank] = C.uint8_t(p.reach.Node(rank))
		params.reducer[rank] = C.uint8_t(reducer)
		params.seat_here[rank] = C.uint8_t(p.seat(rank, p.rank))
		params.seat_there[rank] = C.uint8_t(p.seat(p.rank, rank))
	}
}

func (p *Plan) offsets() C.ep_offsets {
	at := func(r ep.Region) C.int64_t { return C.int64_t(r.Offset) }
	return C.ep_offsets{
		counts: at(p.Counts), received: at(p.Received), inbox: at(p.Inbox), returned: at(p.Returned),
		partial_sums: at(p.PartialSums), input: at(p.Input), dispatch_staging: at(p.DispatchStaging),
		expert_rows: at(p.ExpertRows), combine_staging: at(p.CombineStaging), output: at(p.Output),
		routes: at(p.Routes), slot_counts: at(p.SlotCounts), stamps: at(p.Stamps), trace: at(p.Trace), scratch: at(p.Scratch),
	}
}

func bit(set bool) C.uint8_t {
	if set {
		return 1
	}
	return 0
}
