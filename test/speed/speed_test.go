// Package speed_test holds the benchmarks behind docs/performance.md. Each figure is a ratio within
// one run. They need an idle machine:
//
//	go test ./test/speed -run '^$' -bench . -benchtime 7x
package speed_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"epbench/internal/result"
	"epbench/internal/timing"
)

func build(b *testing.B) string {
	binary := filepath.Join(b.TempDir(), "epbench")
	out, err := exec.Command("go", "build", "-o", binary, "epbench/cmd/epbench").CombinedOutput()
	require.NoError(b, err, "%s", out)
	return binary
}

func runJSON[T any](b *testing.B, name string, args ...string) (value T, peakBytes int64) {
	cmd := exec.Command(name, args...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	require.NoError(b, err)
	require.NoError(b, json.Unmarshal(out, &value))
	return value, cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss << 10
}

func bench(b *testing.B, binary string, args ...string) ([]result.Result, int64) {
	run, peak := runJSON[result.Run](b, binary, append([]string{"bench", "--backend", "cpu", "--format", "json"}, args...)...)
	return run.Results, peak
}

// figures reports the median of each figure over a benchmark's turns.
type figures map[string][]float64

func (f figures) add(unit string, value float64) { f[unit] = append(f[unit], value) }

func (f figures) report(b *testing.B) {
	b.ReportMetric(0, "ns/op")
	for unit, values := range f {
		b.ReportMetric(timing.Median(values), unit)
	}
}

// BenchmarkAgainstMPI takes turns with a dispatch and combine written on MPI_Alltoallv.
// $EPBENCH_MPI_BASELINE names that program. It is run as "PROGRAM shm|tcp --tokens N --iters N",
// on 2 ranks with hidden size 7168 and top-8 of 256, and prints dispatch_us and combine_us as JSON.
func BenchmarkAgainstMPI(b *testing.B) {
	baseline := os.Getenv("EPBENCH_MPI_BASELINE")
	if baseline == "" {
		b.Skip("EPBENCH_MPI_BASELINE does not name a baseline")
	}
	binary := build(b)
	for _, path := range []struct{ transport, kinds string }{{"shm", "IntraNode,IntraNodeLL"}, {"tcp", "InterNode,AsyncLL"}} {
		for _, size := range []struct{ tokens, mpiRounds, replays string }{{"1", "3000", "300"}, {"128", "100", "10"}, {"4096", "10", "2"}} {
			b.Run(fmt.Sprintf("%s/tokens=%s", path.transport, size.tokens), func(b *testing.B) {
				byKind := map[string]figures{}
				for b.Loop() {
					mpi, _ := runJSON[struct {
						Dispatch float64 `json:"dispatch_us"`
						Combine  float64 `json:"combine_us"`
					}](b, baseline, path.transport, "--tokens", size.tokens, "--iters", size.mpiRounds)
					results, _ := bench(b, binary, "--world-size", "2", "--kernel-type", path.kinds,
						"--max-tokens", size.tokens, "--graph-replay-iters", size.replays)
					for _, r := range results {
						kind := string(r.Case.KernelType)
						if byKind[kind] == nil {
							byKind[kind] = figures{}
						}
						f := byKind[kind]
						f.add("µs", r.RoundTrip.MedianUs)
						f.add("MPI-µs", mpi.Dispatch+mpi.Combine)
						f.add("x-MPI", (mpi.Dispatch+mpi.Combine)/r.RoundTrip.MedianUs)
						f.add("%-limit", 100*r.RoundTrip.LimitUs/r.RoundTrip.MedianUs)
						f.add("%-dispatch-limit", 100*r.Dispatch.LimitUs/r.Dispatch.MedianUs)
						f.add("%-combine-limit", 100*r.Combine.LimitUs/r.Combine.MedianUs)
					}
				}
				// The better type is chosen on the medians, not turn by turn, which would pick the luck.
				var best string
				for kind, f := range byKind {
					if best == "" || timing.Median(f["µs"]) < timing.Median(byKind[best]["µs"]) {
						best = kind
					}
				}
				b.Logf("%s; against MPI from %.2f to %.2f", best, slices.Min(byKind[best]["x-MPI"]), slices.Max(byKind[best]["x-MPI"]))
				byKind[best].report(b)
			})
		}
	}
}

// BenchmarkWholeRun gives a command's time, and its peak memory against what --dry-run says.
func BenchmarkWholeRun(b *testing.B) {
	binary := build(b)
	for name, args := range map[string][]string{"default": nil, "8-ranks": {"--world-size", "8", "--max-tokens", "128"}} {
		b.Run(name, func(b *testing.B) {
			predicted, _ := bench(b, binary, append(args, "--dry-run")...)
			windows := float64(predicted[0].MemoryBytesPerRank) * float64(predicted[0].Case.WorldSize)
			f := figures{}
			for b.Loop() {
				began := time.Now()
				_, peak := bench(b, binary, args...)
				f.add("s", time.Since(began).Seconds())
				f.add("peak-MB", float64(peak)/1e6)
				f.add("peak/dry-run", float64(peak)/windows)
			}
			f.report(b)
		})
	}
}
