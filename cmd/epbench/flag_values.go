package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

// parsedValue is a flag whose text is checked as it is parsed, so that an error names the flag.
type parsedValue struct {
	kind string
	set  func(string) error
	text func() string
}

func (v parsedValue) Type() string          { return v.kind }
func (v parsedValue) String() string        { return v.text() }
func (v parsedValue) Set(text string) error { return v.set(strings.TrimSpace(text)) }

// parser reads one kind of value. Its kind stands for the value in the help.
type parser[T any] struct {
	kind  string
	parse func(string) (T, error)
}

// valueFlag adds a flag whose default is what target holds.
func valueFlag[T any](cmd *cobra.Command, target *T, name string, p parser[T], usage string) {
	cmd.Flags().Var(parsedValue{
		kind: p.kind,
		set:  func(text string) (err error) { *target, err = p.parse(text); return err },
		text: func() string { return fmt.Sprint(*target) },
	}, name, usage)
}

// optionalFlag adds a flag whose target stays nil unless it is given.
func optionalFlag[T any](cmd *cobra.Command, target **T, name string, p parser[T], usage string) {
	cmd.Flags().Var(parsedValue{
		kind: p.kind,
		set: func(text string) error {
			value, err := p.parse(text)
			*target = &value
			return err
		},
		text: func() string {
			if *target == nil {
				return ""
			}
			return fmt.Sprint(**target)
		},
	}, name, usage)
}

// listFlag adds a flag that takes items between commas or blanks, and may be repeated. An item may
// stand for several values.
func listFlag[T any](cmd *cobra.Command, target *[]T, name string, item parser[[]T], usage string) {
	cmd.Flags().Var(parsedValue{
		kind: item.kind,
		set: func(text string) error {
			items := strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ' ' })
			if len(items) == 0 {
				return errors.New("give at least one value")
			}
			for _, text := range items {
				values, err := item.parse(text)
				if err != nil {
					return err
				}
				*target = append(*target, values...)
			}
			return nil
		},
		text: func() string { return strings.ReplaceAll(strings.Trim(fmt.Sprint(*target), "[]"), " ", ",") },
	}, name, usage)
}

// each makes a list's item of a single value.
func each[T any](p parser[T]) parser[[]T] {
	return parser[[]T]{p.kind + "s", func(text string) ([]T, error) {
		value, err := p.parse(text)
		return []T{value}, err
	}}
}

// distinct drops repeats from a list, and keeps its order.
func distinct[T comparable](values []T) []T {
	seen := map[T]bool{}
	return slices.DeleteFunc(slices.Clone(values), func(value T) bool {
		repeated := seen[value]
		seen[value] = true
		return repeated
	})
}

func whole(least, most int) parser[int] {
	return parser[int]{"int", func(text string) (int, error) {
		n, err := strconv.Atoi(text)
		if err != nil || n < least || n > most {
			return 0, fmt.Errorf("use a whole number from %d to %d", least, most)
		}
		return n, nil
	}}
}

// doubling reads a number, or a range such as 1..4096: its start, doubled until its end.
func doubling(most int) parser[[]int] {
	return parser[[]int]{"ints", func(text string) ([]int, error) {
		from, to, isRange := strings.Cut(text, "..")
		if !isRange {
			to = from
		}
		first, firstErr := whole(1, most).parse(from)
		last, lastErr := whole(first, most).parse(to)
		if firstErr != nil || lastErr != nil {
			return nil, fmt.Errorf("use whole numbers from 1 to %d, or a rising range such as 1..4096", most)
		}
		var values []int
		for n := first; n < last; n *= 2 {
			values = append(values, n)
		}
		return append(values, last), nil
	}}
}

func decimal(least, most float64) parser[float64] {
	return parser[float64]{"float", func(text string) (float64, error) {
		x, err := strconv.ParseFloat(text, 64)
		if err != nil || math.IsNaN(x) || x < least || x > most {
			return 0, fmt.Errorf("use a number from %g to %g", least, most)
		}
		return x, nil
	}}
}

// zeroOrOne is a switch that takes a value, after a space as well as after =.
var zeroOrOne = parser[bool]{"0|1", func(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "1", "true":
		return true, nil
	case "0", "false":
		return false, nil
	}
	return false, errors.New("use 0, 1, true or false")
}}

func durationFrom(least time.Duration) parser[time.Duration] {
	const longest = 30 * 24 * time.Hour
	return parser[time.Duration]{"duration", func(text string) (time.Duration, error) {
		d, err := time.ParseDuration(text)
		if err != nil || d < least || d > longest {
			return 0, fmt.Errorf("use a time with its unit, such as 30s or 5m, from %v to 720h", least)
		}
		return d, nil
	}}
}

var duration = durationFrom(time.Millisecond)

// nonEmptyText refuses an empty value, which is usually a shell variable that was not set.
func nonEmptyText(kind string) parser[string] {
	return parser[string]{kind, func(text string) (string, error) {
		if text == "" {
			return "", errors.New("it is empty")
		}
		return text, nil
	}}
}
