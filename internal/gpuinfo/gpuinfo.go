// Package gpuinfo reads what NVML knows about GPUs. It changes no setting.
package gpuinfo

import (
	"errors"

	"epbench/internal/ep"
	"epbench/internal/result"
)

// Library is an open NVML.
type Library struct{}

// Open loads NVML.
func Open() (*Library, error) { return nil, errors.New("NVML is not loaded") }

// Close unloads NVML.
func (l *Library) Close() {}

// Describe returns what NVML says of a rank's GPU.
func (l *Library) Describe(ep.Device) *result.GPU { return nil }

// Throttling lists the reasons why the GPU's clocks are held down now.
func (l *Library) Throttling(ep.Device) []string { return nil }

// Present counts this machine's GPUs.
func Present() int { return 0 }
