package cluster

import (
	"errors"
	"fmt"

	"epbench/internal/ep"
)

var errInterrupted = &ep.Error{Code: ep.ExitInterrupted, Err: errors.New("interrupted")}

// fault is an error in the form that travels between processes.
type fault struct {
	Code int    `json:"code"`
	Text string `json:"text"`
	// Origin names the rank that met the error. It is empty if Text says so itself.
	Origin string `json:"origin,omitempty"`
	// local is the error itself, in the process that met it.
	local error
}

// faultOf wraps an error whose text needs no origin.
func faultOf(err error) *fault { return &fault{Code: ep.ExitCode(err), Text: err.Error(), local: err} }

func (f *fault) asError() error {
	switch {
	case f.local != nil:
		return f.local
	case f.Origin == "":
		return &ep.Error{Code: f.Code, Err: errors.New(f.Text)}
	default:
		return &ep.Error{Code: f.Code, Err: fmt.Errorf("%s: %s", f.Origin, f.Text)}
	}
}
