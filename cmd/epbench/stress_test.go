package main

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"epbench/internal/stress"
)

func TestTheRepeatCommandRunsTheSameCase(t *testing.T) {
	soak := func(args []string) []stress.Soak {
		var stdout, stderr bytes.Buffer
		require.Zero(t, run(t.Context(), args, &stdout, &stderr), stderr.String())
		var found stress.Report
		require.NoError(t, json.Unmarshal(stdout.Bytes(), &found))
		return found.Soaks
	}
	args := strings.Fields("stress --backend cpu --format json --model deepseek-v3 --hidden-dim 8 --dtype fp8_e4m3 --seed 7 --rounds 2 " +
		"--kernel-type AsyncLL --routing zipf,grouped --skew 1.5 --num-slots 0,288 --eplb-policy deepseek --tokens-per-rank 3,0 --local-expert-count")
	cmd := newStressCommand()
	require.NoError(t, cmd.ParseFlags(args[1:]))
	for _, original := range soak(args) {
		repeated := soak(strings.Fields(repeatCommand(cmd)(original.Case, 100, 3))[1:])
		require.Len(t, repeated, 1)
		assert.Equal(t, original.Case, repeated[0].Case)
		assert.Equal(t, 3, repeated[0].Rounds)
	}
}
