package sweep

import (
	"context"
	"runtime"

	"golang.org/x/sync/errgroup"

	"epbench/internal/ep"
	"epbench/internal/result"
	"epbench/internal/routing"
	"epbench/internal/wideep"
)

// Prediction is what a case's traffic takes at the links' nominal rates. Nothing in it is measured.
type Prediction struct {
	// Domains holds the number of ranks in each NVLink domain. Peer bytes stay within one.
	Domains ep.Topology `json:"nvlink_domains"`
	// KernelType is the one whose paths load the links least.
	KernelType ep.KernelType   `json:"kernel_type"`
	Imbalance  float64         `json:"imbalance"`
	Dispatch   PhasePrediction `json:"dispatch"`
	Combine    PhasePrediction `json:"combine"`
}

// PhasePrediction is the traffic of dispatch or combine in one layer.
type PhasePrediction struct {
	// Bytes is summed over ranks; BusiestBytes is the most that one rank sends or receives.
	Bytes        result.Paths `json:"bytes"`
	BusiestBytes result.Paths `json:"busiest_bytes"`
	// NominalUs is the time of the busiest link, since NVLink and the network work at once.
	NominalUs float64 `json:"nominal_us"`
}

func (p Prediction) roundTripUs() float64 { return p.Dispatch.NominalUs + p.Combine.NominalUs }

func predictAll(ctx context.Context, points []*Point) error {
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	started := map[*Exchange]bool{}
	for _, point := range points {
		for _, e := range point.exchanges() {
			if !started[e] && ctx.Err() == nil {
				started[e] = true
				group.Go(func() error {
					e.Prediction, e.err = e.predict(point.GPU)
					return nil
				})
			}
		}
	}
	_ = group.Wait() // a case's error fails only the points that have it
	return ctx.Err()
}

// domains deals the ranks evenly to their hosts, and joins the hosts that NVLink does.
func (c Case) domains(gpu wideep.GPU) ep.Topology {
	hostsPerDomain := max(gpu.Domain/c.GPUsPerNode, 1)
	domains := make(ep.Topology, ep.CeilDiv(c.hosts(), hostsPerDomain))
	for rank := range c.EP {
		domains[rank%c.hosts()/hostsPerDomain]++
	}
	return domains
}

func (e *Exchange) predict(gpu wideep.GPU) (Prediction, error) {
	c := e.onNodes(e.domains(gpu))
	var trace *routing.Trace
	if e.trace != nil {
		trace = e.trace.Trace
	}
	router, err := routing.New(c, trace)
	if err != nil {
		return Prediction{}, err
	}
	batches := make([]ep.Batch, c.WorldSize)
	for rank := range batches {
		batches[rank] = router.Batch(rank, 0)
	}
	// Every other kernel type moves at least the rows of one of these.
	kernelTypes := []ep.KernelType{ep.IntraNode}
	if c.Nodes > 1 {
		kernelTypes = []ep.KernelType{ep.InterNode, ep.InterNodeV1}
	}
	var best Prediction
	for i, kernelType := range kernelTypes {
		c.KernelType = kernelType
		traffic := routing.CountTraffic(c, func(rank int) ep.Batch { return batches[rank] })
		p := Prediction{
			Domains: c.NodeSizes, KernelType: kernelType, Imbalance: traffic.Imbalance(),
			Dispatch: predictPhase(traffic, c.DispatchRowBytes(), gpu), Combine: predictPhase(traffic, c.CombineRowBytes(), gpu),
		}
		if i == 0 || p.roundTripUs() < best.roundTripUs() {
			best = p
		}
	}
	return best, nil
}

func predictPhase(traffic routing.Traffic, rowBytes int, gpu wideep.GPU) PhasePrediction {
	bytes := func(rows routing.PathRows) result.Paths {
		size := int64(rowBytes)
		return result.Paths{Local: rows.Local * size, Peer: rows.Peer * size, Network: rows.Network * size}
	}
	const bytesPerUsAtOneGBps = 1e3
	busiest := bytes(traffic.Busiest)
	us := max(float64(busiest.Peer)/gpu.NVLinkGBps, float64(busiest.Network)/gpu.NetworkGBps) / bytesPerUsAtOneGBps
	return PhasePrediction{bytes(traffic.Rows), busiest, us}
}
