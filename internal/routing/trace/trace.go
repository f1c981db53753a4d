// Package trace reads recorded routing.
package trace

import (
	"encoding/json"
	"fmt"

	"epbench/internal/ep"
	"epbench/internal/eplb"
	"epbench/internal/userfile"
)

// Request says what a trace must fit, and which layer to take.
type Request struct {
	Layer                    *int
	Experts, TopK, WorldSize int
	MoELayerIDs              []int
}

// Trace is recorded routing, with one layer chosen.
type Trace struct {
	path   string
	layers []eplb.LayerLoad
	chosen int
}

// Load reads a JSON file of counts.
func Load(path string, want Request) (*Trace, error) {
	text, err := userfile.Read(path, 64<<20)
	if err != nil {
		return nil, err
	}
	var file struct {
		Counts [][]float64 `json:"logical_count"`
	}
	if err := json.Unmarshal(text, &file); err != nil || len(file.Counts) == 0 {
		return nil, ep.Inputf("%s: no logical_count", path)
	}
	t := &Trace{path: path, chosen: len(file.Counts) - 1}
	for layer, load := range file.Counts {
		t.layers = append(t.layers, eplb.LayerLoad{Layer: layer, Load: load})
		if want.Layer != nil && *want.Layer == layer {
			t.chosen = layer
		}
	}
	return t, nil
}

func (t *Trace) Path() string             { return t.path }
func (t *Trace) Layer() int               { return t.layers[t.chosen].Layer }
func (t *Trace) Experts() int             { return len(t.layers[0].Load) }
func (t *Trace) TopK() int                { return 0 }
func (t *Trace) Tokens() []ep.Batch       { return nil }
func (t *Trace) Layers() []eplb.LayerLoad { return t.layers }
func (t *Trace) Notes() []string          { return []string{fmt.Sprintf("layer %d of %s", t.Layer(), t.path)} }

// LoadFor returns the chosen layer's load.
func (t *Trace) LoadFor(experts, _ int) ([]float64, error) {
	if experts != t.Experts() {
		return nil, ep.Inputf("%s has %d experts, not %d", t.path, t.Experts(), experts)
	}
	return t.layers[t.chosen].Load, nil
}
