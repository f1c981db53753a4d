//go:build slow

package gpu

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func writeProgram(t *testing.T, body string) string {
	path := filepath.Join(t.TempDir(), "epbench")
	require.NoError(t, os.WriteFile(path, []byte("#!/usr/bin/env bash\n"+body), 0o755))
	return path
}

// onCPU runs the script's very command lines on the CPU backend, which has no warps, with fewer
// samples and narrower rows.
const onCPU = `[[ $1 == bench ]] || exec "$REAL" "$@"
args=()
while (($#)); do
	if [[ $1 == *-warp-per-block ]]; then shift; else args+=("$1"); fi
	shift
done
[[ ${args[*]} == *--hidden-dim* ]] || args+=(--hidden-dim 64)
exec "$REAL" "${args[@]}" --backend cpu --warmup 0 --iters 1 --graph-replay-iters 1 --timeout 2m`

func TestEveryCheckRunsOnTheCPU(t *testing.T) {
	program := filepath.Join(t.TempDir(), "epbench")
	output, err := exec.Command("go", "build", "-o", program, "epbench/cmd/epbench").CombinedOutput()
	require.NoError(t, err, "%s", output)

	status, summary := gpuCheck(t, []string{"REAL=" + program, "GPU_CHECK_SECONDS=1800"}, writeProgram(t, onCPU))
	assert.Contains(t, []int{0, 4}, status, summary) // speed is not this test's to judge
	assert.Regexp(t, `PASS +small-8-ranks +14 verified`, summary)
	assert.Regexp(t, `PASS +uneven-nodes +5 verified, 2 skipped`, summary)
	assert.Regexp(t, `full-4-ranks +InterNodeV1 combine: \d+% of the limit`, summary)

	status, summary = gpuCheck(t, nil, program)
	assert.Equal(t, 3, status)
	assert.Contains(t, summary, "built without CUDA")
}

// fake writes a result whose dispatch takes $MEDIAN of a limit of 80, after running $BEFORE.
const fake = `[[ $1 == bench ]] || exit 0
eval "${BEFORE:-}"
while [[ $1 != --output ]]; do shift; done
cat >"$2" <<END
"kernel_type": "IntraNode",
"world_size": 6,
"max_tokens": 4096,
"notes": ["${NOTE:-}"],
"verified": true,
"dispatch": {
"median_us": ${MEDIAN:-100},
"limit_us": 80.0,
END`

func TestVerdicts(t *testing.T) {
	for name, test := range map[string]struct {
		env, launcher []string
		status        int
		lines         []string
	}{
		"at the goal":    {status: 0, lines: []string{`INFO +full-8-ranks +IntraNode dispatch: 80%`}},
		"below the goal": {env: []string{"MEDIAN=100.5"}, status: 4, lines: []string{`SLOW +full-2-ranks +IntraNode dispatch: 79%`}},
		"shared GPU":     {env: []string{"MEDIAN=800", "NOTE=up to 2 ranks share a GPU"}, status: 0, lines: []string{`10% of the limit, on a shared GPU`}},
		"goes on after a failure": {
			env:    []string{`BEFORE=if [[ $* =~ type\ (all|AsyncLL).*2881 ]]; then echo "epbench: wrong row"; exit 1; fi`},
			status: 1,
			lines:  []string{`FAIL +odd-width-AsyncLL +exit 1: wrong row`, `PASS +odd-width-NCCL`, `PASS +full-8-ranks`, `2 failed`},
		},
		"no result": {env: []string{"BEFORE=exit 0"}, status: 1, lines: []string{`FAIL +fp8 +fp8.json holds no verified case`}},
		"a hang": {
			env: []string{"BEFORE=exec sleep 600", "GPU_CHECK_SECONDS=2"}, status: 1,
			lines: []string{`FAIL +full-8-ranks +not run`},
		},
		"a launcher": {
			env:      []string{`BEFORE=[[ $LAUNCHED && $* != *--world-size* && ($* != *--tokens-per-rank* || $* == *" 33,0,17,1,33,0 "*) ]] || exit 1`},
			launcher: []string{"env", "LAUNCHED=yes"}, status: 0, lines: []string{`PASS +full-launched`, `PASS +uneven-batches`},
		},
	} {
		t.Run(name, func(t *testing.T) {
			status, summary := gpuCheck(t, test.env, writeProgram(t, fake), test.launcher...)
			assert.Equal(t, test.status, status, summary)
			for _, line := range test.lines {
				assert.Regexp(t, line, summary)
			}
		})
	}
}
