package stress

import (
	"context"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"epbench/internal/bench"
	"epbench/internal/ep"
)

// soakUntil runs many rounds, and calls disturb on rank 0 before the second burst.
func soakUntil(ctx context.Context, timeout time.Duration, disturb func()) (*Report, error) {
	request := bench.Request{
		Base: ep.Case{WorldSize: 2, HiddenDim: 8, InputScale: 1}, MaxTokens: []int{4}, Backend: ep.CPU, Timeout: timeout, Stderr: io.Discard,
	}
	bursts := 0
	return Run(ctx, request, Options{
		Rounds: 1 << 30, FirstRound: 1000,
		Repeat: func(c ep.Case, first, rounds int) string {
			return fmt.Sprint(c.KernelType, " from ", first, " for ", rounds)
		},
		Progress: func(string, float64) {
			if bursts++; bursts == 2 {
				disturb()
			}
		},
	})
}

func TestAFailureSaysHowToRepeatItsRounds(t *testing.T) {
	found, err := soakUntil(t.Context(), time.Second, func() { time.Sleep(2 * time.Second) })
	assert.Equal(t, ep.ExitMachine, ep.ExitCode(err))
	assert.Regexp(t, `(?s)no signal from rank 0 .* of round 1064.*Repeat it with:\n  IntraNode from 1064 for 64$`, err)
	require.Len(t, found.Soaks, 1)
	assert.Equal(t, 64, found.Soaks[0].Rounds)
	assert.Contains(t, found.String(), "FAILED")
}

func TestAnInterruptedSoakIsNotCalledVerified(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	found, err := soakUntil(ctx, time.Minute, cancel)
	assert.Equal(t, ep.ExitInterrupted, ep.ExitCode(err))
	assert.Regexp(t, `(?m) interrupted$`, found.String())
}
