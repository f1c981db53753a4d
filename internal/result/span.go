package result

import "strings"

// Span names one of the intervals that a result times, by its JSON key.
type Span string

// The spans.
const (
	Dispatch  Span = "dispatch"
	Combine   Span = "combine"
	RoundTrip Span = "round_trip"
)

// Spans lists the spans in the order that tables show them, and Phases those that move rows.
var (
	Spans  = []Span{Dispatch, Combine, RoundTrip}
	Phases = []Span{Dispatch, Combine}
)

// Of returns the span's figures. The round trip has times only.
func (s Span) Of(r Result) Phase {
	switch s {
	case Dispatch:
		return r.Dispatch
	case Combine:
		return r.Combine
	default:
		return Phase{Timing: r.RoundTrip}
	}
}

// Title is the span's name in prose.
func (s Span) Title() string { return strings.ReplaceAll(string(s), "_", " ") }

// Timed reports whether the result holds times that may be used.
func (r Result) Timed() bool { return r.Error == "" && r.RoundTrip.MedianUs > 0 }
