//go:build standin

package standin_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"epbench/test/emulator"
	"epbench/test/standin/standintest"
)

func TestTheStandInIsStrict(t *testing.T) {
	t.Parallel()
	source, err := emulator.Checkout()
	require.NoError(t, err)
	engine, err := source.Engine()
	require.NoError(t, err)
	runtime, err := source.Compile("test/standin/runtime/all.cc", "-O0", "-c")
	require.NoError(t, err)
	rules, err := source.Compile("test/standin/testdata/rules.cc", "-O0", engine, runtime, "-pthread")
	require.NoError(t, err)

	const killed = -1
	for rule, want := range map[string]struct {
		code    int
		reports string
	}{
		"device_is_per_thread":                       {0, "belongs to another device"},
		"host_cannot_touch_device_memory":            {killed, "made device-memory"},
		"kernels_cannot_touch_host_memory":           {0, "a kernel was given host memory"},
		"peers_need_access_and_errors_stick":         {0, "memory that its device has no access to"},
		"a_fault_ends_running_kernels":               {0, "a kernel was given host memory"},
		"capture_freezes_arguments_and_runs_nothing": {0, "memory that has been freed"},
		"illegal_calls_spoil_a_capture":              {0, "refused cudaMalloc"},
		"grids_past_the_resident_limit_hang":         {0, "device 0 hangs"},
		"a_process_cannot_open_its_own_handle":       {0, "its own handle"},
		"allocating_beside_nccl_may_hang":            {0, "violation allocating may hang"},
		"nccl_must_be_polled":                        {0, "still in progress"},
	} {
		t.Run(rule, func(t *testing.T) {
			o := standintest.Job{Args: rule}.Run(t, rules)
			o.RequireExit(t, want.code)
			assert.Contains(t, strings.Join(o.Log, "\n"), want.reports)
		})
	}
}
