package main

import (
	"github.com/spf13/cobra"

	"epbench/internal/version"
)

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "epbench",
		Short: "Measure the dispatch and combine steps of mixture-of-experts expert parallelism",
		Long: `Measure the dispatch and combine steps of mixture-of-experts expert parallelism.

Flags with no command mean bench, and --cmd bench|stress|tuning|profile picks the command, so a
command line of MORI's benchmark runs as it is.`,
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(
		newBenchCommand(),
		newProfileCommand(),
		newDoctorCommand(),
		newTuneCommand(),
		newStressCommand(),
		newEPLBCommand(),
		newIterlogCommand(),
		newSubmitCommand(),
		newReportCommand(),
		newCompareCommand(),
		newSweepCommand(),
		newVersionCommand(),
	)
	acceptMORIFlags(root)
	return root
}
