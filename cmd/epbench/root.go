package main

import (
	"github.com/spf13/cobra"

	"epbench/internal/version"
)

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "epbench",
		Short:         "Measure the dispatch and combine steps of mixture-of-experts expert parallelism",
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(
		newBenchCommand(),
		newEPLBCommand(),
		newIterlogCommand(),
		newSubmitCommand(),
		newReportCommand(),
		newCompareCommand(),
		newSweepCommand(),
		newVersionCommand(),
	)
	return root
}
