package main

import (
	"strings"

	"github.com/spf13/cobra"

	"epbench/internal/ep"
)

// choiceValue is a flag that takes one of a few names, in any letter case.
type choiceValue[T ~string] struct {
	target  *T
	choices []T
}

func (v choiceValue[T]) String() string { return string(*v.target) }
func (v choiceValue[T]) Type() string   { return "name" }

func (v choiceValue[T]) Set(text string) (err error) {
	*v.target, err = ep.Parse(text, v.choices)
	return err
}

// choiceFlag adds a flag whose check, help and completion all come from choices.
// Its default is the value that target holds.
func choiceFlag[T ~string](cmd *cobra.Command, target *T, name string, choices []T, usage string) {
	cmd.Flags().Var(choiceValue[T]{target, choices}, name, usage+": "+strings.Join(ep.Names(choices), ", "))
	completeWith(cmd, name, ep.Names(choices))
}

func completeWith(cmd *cobra.Command, flag string, words []string) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)))
}
