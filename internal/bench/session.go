package bench

import (
	"context"
	"fmt"
	"slices"
	"time"

	"epbench/internal/ep"
	"epbench/internal/rounds"
	"epbench/kernels"
)

// Session is a case whose window is open on this rank. Methods that take a context are collective.
type Session struct {
	rounds.Runner
	Ready  Ready
	Inputs *Inputs
	rank   *Rank
}

// WithSession opens a case's window, calls body, and closes it. traceEvents is the room for the
// kernels' stage marks; with 0 they make none.
func (r *Rank) WithSession(ctx context.Context, ready Ready, traceEvents int, body func(*Session) error) error {
	c := ready.Case
	r.BeginSetup()
	r.SetPhase(c.Label() + ": setup")
	inputs, err := r.process.inputsOf(c)
	if err != nil {
		return err
	}
	plan := kernels.NewPlan(ready.Setup, r.Rank(), r.options(traceEvents))
	window := watchedWindow{rank: r, bytes: plan.Bytes}
	err = r.watch("allocating its window", r.process.SetupTimeout, func() (err error) {
		window.Window, err = r.Backend.Open(ctx, plan.WindowSpec(r.process.Timeout))
		return err
	})
	if err != nil {
		return err
	}
	r.EndSetup()
	err = body(&Session{
		Runner: rounds.Runner{
			Group: r, Window: window, Plan: plan, Case: c, Reference: inputs.Reference(), Timeout: r.process.Timeout, Name: r.Name,
		},
		Ready: ready, Inputs: inputs, rank: r,
	})
	if err != nil && !rounds.Agreed(err) {
		// The other ranks may not know of this failure, so closing must not wait for them.
		var abandon context.CancelCauseFunc
		ctx, abandon = context.WithCancelCause(ctx)
		abandon(err)
	}
	return firstOf(err, window.Close(ctx))
}

// SetPhase says what the rank is doing, in case it is lost.
func (s *Session) SetPhase(format string, args ...any) {
	s.rank.SetPhase(s.Case.Label() + ": " + fmt.Sprintf(format, args...))
}

// Prime verifies the case, if the request says so, and leaves the timed round's inputs, routes and
// experts' rows in the window.
func (s *Session) Prime(ctx context.Context) error {
	if !s.rank.process.Verify {
		s.SetPhase("first round")
		return s.Run(ctx, s.Inputs.Timed())
	}
	for _, round := range s.Inputs.Checked() {
		s.SetPhase("verification round %d", round.Number)
		if err := s.Verify(ctx, round); err != nil {
			return err
		}
	}
	return nil
}

// CaptureTimed records the timed round, with no expert.
func (s *Session) CaptureTimed(ctx context.Context, dispatch, combine kernels.Mode) (*rounds.Graph, error) {
	return s.Capture(ctx, s.Plan.Timed(s.Inputs.Timed().Traffic.Moves, dispatch, combine))
}

// Long enough for clocks to rise and caches to fill.
const warmUpTime = 100 * time.Millisecond

// WarmUp replays a graph for --warmup rounds, or else for warmUpTime.
func (s *Session) WarmUp(ctx context.Context, g *rounds.Graph) error {
	s.SetPhase("warm-up")
	if s.Case.Warmup != nil {
		if *s.Case.Warmup == 0 {
			return nil
		}
		_, err := s.Replay(ctx, g, *s.Case.Warmup, 0)
		return err
	}
	const mostAtOnce = 1000
	began := time.Now()
	for n, done := 1, 0; ; {
		if _, err := s.Replay(ctx, g, n, 0); err != nil {
			return err
		}
		// All ranks must stop together, so they go by one clock.
		spent, err := ep.Gather(ctx, s.Group, time.Since(began))
		if err != nil || spent[0] >= warmUpTime {
			return err
		}
		done += n
		n = min(mostAtOnce, 1+int(time.Duration(done)*(warmUpTime-spent[0])/max(spent[0], 1)))
	}
}

// Sample holds one rank's mean times over a sample's rounds, in microseconds.
type Sample struct {
	Dispatch, Combine PhaseSample
	RoundTrip         float64
}

// PhaseSample is a phase's part of a Sample. First and Second are its first two kernels alone.
type PhaseSample struct{ Total, Waited, First, Second float64 }

// Sample replays a graph once, which aligns the ranks on the device, and then n times back to back.
func (s *Session) Sample(ctx context.Context, g *rounds.Graph, n int) (Sample, error) {
	took, err := s.Replay(ctx, g, 1, n)
	if err != nil {
		return Sample{}, err
	}
	dispatch, err := s.stamps(g.Round.Dispatch, n)
	if err != nil {
		return Sample{}, err
	}
	combine, err := s.stamps(g.Round.Combine, n)
	if err != nil {
		return Sample{}, err
	}
	sample := Sample{Dispatch: dispatch.sample(), Combine: combine.sample(), RoundTrip: float64(took) / 1e3 / float64(n)}
	if len(g.Round.Prelude) > 0 { // the time between the events includes it
		sample.RoundTrip = slices.Concat(dispatch, combine).span()
	}
	return sample, nil
}

// kernelStamps holds stamps by kernel and then by round.
type kernelStamps [][]kernels.Stamp

func (s *Session) stamps(launches []ep.Launch, n int) (kernelStamps, error) {
	var all kernelStamps
	for _, launch := range launches {
		if launch.Kernel == nil {
			continue
		}
		stamps, err := s.Plan.LatestStamps(s.Window, launch.Kernel.Slot, n)
		if err != nil {
			return nil, err
		}
		all = append(all, stamps)
	}
	return all, nil
}

// span is the mean time from the first kernel's start to the last one's end.
func (k kernelStamps) span() float64 {
	var ns uint64
	for round, first := range k[0] {
		ns += k[len(k)-1][round].EndNs - first.BeginNs
	}
	return float64(ns) / 1e3 / float64(len(k[0]))
}

func (k kernelStamps) sample() PhaseSample {
	sample := PhaseSample{Total: k.span(), First: k[:1].span()}
	if len(k) > 1 {
		sample.Second = k[1:2].span()
	}
	for _, stamp := range slices.Concat(k...) {
		sample.Waited += float64(stamp.WaitedNs) / 1e3 / float64(len(k[0]))
	}
	return sample
}
