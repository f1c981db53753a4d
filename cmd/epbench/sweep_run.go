package main

import (
	"os"
	"time"

	"github.com/spf13/cobra"

	"epbench/internal/ep"
	"epbench/internal/sweep"
)

func newSweepRunCommand() *cobra.Command {
	var f sweepFlags
	var opts sweep.RunOptions
	cmd := &cobra.Command{
		Use:   "run (-c FILE | -d FOLDER)",
		Short: "Measure each distinct case of the configs, in one Slurm job per EP size",
		Long: `Measure each distinct case once, with cold caches and every kernel type that fits the real topology.

Results go under <work_dir>/<date>/<isl>-<osl>/<name>/ and are never deleted or overwritten.
Run it again, on any later day, to measure only what is missing.`,
		Example: `  epbench sweep run --grid wide-ep --gpu GB200 -c config.yaml --model deepseek-v3 --wait
  epbench sweep run -d configs/ --routing-trace stats/ --dry-run
  epbench sweep run -c config.yaml --model qwen3-30b --ep 2,4 --local --work-dir results`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if opts.Program, err = os.Executable(); err != nil {
				return ep.Machinef("cannot find this program's path, which the jobs need: %w", err)
			}
			if cmd.Flags().Changed("warmup") {
				warmup, _ := cmd.Flags().GetInt("warmup")
				opts.Warmup = &warmup
			}
			opts.Now, opts.Out, opts.Log = time.Now(), cmd.OutOrStdout(), cmd.ErrOrStderr()
			plan, err := f.plan(cmd)
			if err != nil {
				return err
			}
			return sweep.Run(cmd.Context(), plan, opts)
		},
	}
	f.add(cmd)
	flags := cmd.Flags()
	choiceFlag(cmd, &opts.Backend, "backend", ep.BackendNames, "where kernels run (default: cuda, or auto with --local)")
	flags.BoolVar(&opts.DryRun, "dry-run", false, "print the scripts, and change nothing")
	flags.BoolVar(&opts.Wait, "wait", false, "show progress until the jobs end, and fail if a case is missing")
	flags.BoolVar(&opts.Local, "local", false, "measure on this machine what fits on it, without Slurm")
	flags.StringVar(&opts.WorkDir, "work-dir", "", "put results under `FOLDER`, in place of the configs' work_dir")
	flags.StringVar(&opts.Time, "time", "", "each job's time `LIMIT`, in place of the configs' job_time")
	cmd.MarkFlagsMutuallyExclusive("dry-run", "wait")
	cmd.MarkFlagsMutuallyExclusive("local", "time")
	flags.IntVar(&opts.Iters, "iters", 0, "samples of each case (default: as bench)")
	flags.IntVar(&opts.GraphReplayIters, "graph-replay-iters", 0, "rounds in a sample (default: as bench)")
	flags.Int("warmup", 0, "untimed rounds before the samples (default: as bench)")
	flags.DurationVar(&opts.Timeout, "timeout", 0, "longest wait for a peer within a round (default: as bench)")
	return cmd
}
