//go:build cuda

package cuda

// #include "native.h"
import "C"

import (
	"context"
	"time"

	"epbench/internal/ep"
)

// Replays are queued in batches, two at a time.
const (
	// batchSteps keeps CUDA's launch queue from filling. A launch would then block, where it can
	// neither be cancelled nor let a rank that shares the GPU launch.
	batchSteps = 256
	// batchTime keeps a batch far shorter than the timeout, so that slow is not taken for stuck.
	batchTime = 50 * time.Millisecond
	// leastBatch keeps the GPU busy while the host sleeps, even if the pace is unknown or was set
	// by waiting for a late rank.
	leastBatch = 16
	// stuckGrace lets the kernels' own deadline, which can name the peer, expire before the host's.
	stuckGrace = time.Second
)

type graph struct {
	w      *window
	native *C.ep_cuda_graph
	steps  int
	// usesNCCL says that a replay may wait with no deadline of its own.
	usesNCCL bool
	// pace is how long a replay has lately taken, or 0 before the first.
	pace   time.Duration
	closed bool
}

// Close only marks the graph. The window destroys it when no rank has a kernel running.
func (g *graph) Close() error {
	g.closed = true
	return nil
}

func (g *graph) Replay(ctx context.Context, untimed, timed int) (time.Duration, error) {
	b := g.w.b
	switch {
	case b.failure != nil:
		return 0, b.failure
	case g.closed:
		return 0, ep.Machinef("a graph was replayed after it had been closed")
	case ctx.Err() != nil:
		return 0, context.Cause(ctx)
	}
	if err := b.fail(g.run(ctx, untimed, untimed+timed)); err != nil {
		C.ep_cuda_set_abort(b.rank, 1)
		return 0, err
	}
	if timed == 0 {
		return 0, nil
	}
	var ms C.float
	err := b.fail(check(C.ep_cuda_elapsed_ms(b.rank, &ms)))
	return time.Duration(float64(ms) * float64(time.Millisecond)), err
}

// batch is the replays before `end`, and the event that follows them.
type batch struct {
	end   int
	event C.int
}

func (g *graph) run(ctx context.Context, firstTimed, total int) error {
	start := time.Now()
	var flying []batch
	for queued, batches := 0, 0; queued < total || len(flying) > 0; {
		if queued < total && len(flying) < 2 {
			next := batch{min(queued+g.batchSize(), total), C.int(C.EP_CUDA_EVENT_BATCH + batches%2)}
			if next.end == total {
				next.event = C.EP_CUDA_EVENT_STOP
			}
			if err := g.queue(queued, firstTimed, next); err != nil {
				return err
			}
			flying, queued, batches = append(flying, next), next.end, batches+1
			continue
		}
		if err := g.await(ctx, flying[0].event); err != nil {
			return err
		}
		g.pace = time.Since(start) / time.Duration(flying[0].end)
		flying = flying[1:]
	}
	return nil
}

func (g *graph) batchSize() int {
	size := leastBatch
	if g.pace > 0 {
		size = max(size, int(batchTime/g.pace))
	}
	return max(1, min(size, batchSteps/max(1, g.steps)))
}

// queue launches the replays from `first` to the end of a batch.
func (g *graph) queue(first, firstTimed int, next batch) error {
	rank := g.w.b.rank
	if first <= firstTimed && firstTimed < next.end {
		if err := check(C.ep_cuda_graph_launch(rank, g.native, C.int(firstTimed-first))); err != nil {
			return err
		}
		if err := check(C.ep_cuda_record(rank, C.EP_CUDA_EVENT_START)); err != nil {
			return err
		}
		first = firstTimed
	}
	if err := check(C.ep_cuda_graph_launch(rank, g.native, C.int(next.end-first))); err != nil {
		return err
	}
	return check(C.ep_cuda_record(rank, next.event))
}

func (g *graph) await(ctx context.Context, event C.int) error {
	b := g.w.b
	reached := func(done *C.int) C.ep_cuda_error { return C.ep_cuda_event_done(b.rank, event, done) }
	if !g.usesNCCL {
		return poll(ctx, reached)
	}
	timeout := g.w.spec.Timeout
	ctx, cancel := context.WithTimeoutCause(ctx, timeout+stuckGrace,
		ep.Machinef("NCCL's transfers with ranks %v did not finish within %s", g.w.spec.NetworkPeers, timeout))
	defer cancel()
	return poll(ctx, b.whileNCCLIsWell(reached))
}

// whileNCCLIsWell adds to a poll the errors that NCCL's threads meet, which end no kernel.
func (b *backend) whileNCCLIsWell(done func(*C.int) C.ep_cuda_error) func(*C.int) C.ep_cuda_error {
	return func(finished *C.int) C.ep_cuda_error {
		var idle C.int
		if message := C.ep_nccl_done(b.nccl.comm, &idle); message != nil {
			return message
		}
		return done(finished)
	}
}
