package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"epbench/internal/ep"
)

// moriCommands are the values of --cmd in MORI's benchmark, which takes all its flags with each.
var moriCommands = []string{"bench", "stress", "tuning", "profile"}

// withCommand puts the command in front of a command line that starts with a flag: the one that
// --cmd names, or else bench.
func withCommand(args []string) ([]string, error) {
	if len(args) == 0 || !strings.HasPrefix(args[0], "-") || slices.Contains([]string{"-h", "--help", "-v", "--version"}, args[0]) {
		return args, nil
	}
	command, rest := "bench", []string{}
	for i := 0; i < len(args); i++ {
		name, value, joined := strings.Cut(args[i], "=")
		if name != "--cmd" {
			rest = append(rest, args[i])
			continue
		}
		if !joined && i+1 < len(args) {
			i++
			value = args[i]
		}
		var err error
		if command, err = ep.Parse(value, append(slices.Clone(moriCommands), "tune")); err != nil {
			return nil, fmt.Errorf("--cmd: %w", err)
		}
	}
	return append([]string{command}, rest...), nil
}

// acceptMORIFlags lets MORI's commands take the flags that only its other commands use, with a notice.
func acceptMORIFlags(root *cobra.Command) {
	names := []string{"warmup", "iters", "graph-replay-iters", "verify", "save-tuning-config", "report-scale-stats"}
	for _, cmd := range root.Commands() {
		if !slices.ContainsFunc(moriCommands, func(name string) bool { return cmd.Name() == name || cmd.HasAlias(name) }) {
			continue
		}
		for _, name := range names {
			if cmd.Flags().Lookup(name) == nil {
				cmd.Flags().Func(name, "", func(string) error { return nil })
				cmd.Flags().Lookup(name).Hidden = true
				cobra.CheckErr(cmd.Flags().SetAnnotation(name, notApplicable, []string{"yes"}))
			}
		}
	}
}

// notApplicable marks a flag that a command accepts only to say that it does not apply.
const notApplicable = "not-applicable"
