package cluster

import (
	"context"
	"crypto/rand"
	"maps"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"epbench/internal/ep"
)

type (
	vars     map[string]string
	bodyFunc = func(context.Context, *Member) error
)

func (v vars) with(more vars) vars {
	all := maps.Clone(v)
	maps.Copy(all, more)
	return all
}

func (v vars) detect() (Launch, error) { return Detect(func(name string) string { return v[name] }) }

// newJob returns the variables that a job's ranks share.
func newJob(size int) vars {
	return vars{"EPBENCH_WORLD_SIZE": strconv.Itoa(size), "EPBENCH_RUN_ID": rand.Text(), "EPBENCH_SECRET": rand.Text()}
}

func (v vars) rank(t testing.TB, rank int) Launch {
	l, err := v.with(vars{"EPBENCH_RANK": strconv.Itoa(rank)}).detect()
	assert.NoError(t, err)
	return l
}

// sideBySide calls each at once for 0 to n-1. With a Run in each, they act as separate processes.
func sideBySide(n int, each func(i int) error) []error {
	errs := make([]error, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { errs[i] = each(i) })
	}
	wg.Wait()
	return errs
}

// inBothModes gives test a way to run a body as threads, and then as processes. That returns each
// process's error.
func inBothModes(t *testing.T, size int, test func(t *testing.T, run func(bodyFunc) []error)) {
	t.Run("threads", func(t *testing.T) {
		test(t, func(body bodyFunc) []error {
			return []error{Run(t.Context(), Launch{Launcher: Threads, Size: 1}, size, Options{}, body)}
		})
	})
	t.Run("processes", func(t *testing.T) {
		test(t, func(body bodyFunc) []error {
			job := newJob(size)
			return sideBySide(size, func(i int) error { return Run(t.Context(), job.rank(t, i), 0, Options{}, body) })
		})
	})
}

func barrier(ctx context.Context, m *Member) error { return ep.Barrier(ctx, m) }

func requireAllFail(t *testing.T, errs []error, code int, parts ...string) {
	t.Helper()
	for i, err := range errs {
		require.Equal(t, code, ep.ExitCode(err), "process %d: %v", i, err)
		for _, part := range parts {
			require.ErrorContains(t, err, part, "process %d", i)
		}
	}
}
