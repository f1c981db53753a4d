// Package timing turns ranks' samples into a result's figures.
package timing

import (
	"slices"

	"github.com/aclements/go-moremath/stats"

	"epbench/internal/result"
)

// Median is the middle of some values, or 0 if there are none.
func Median(values []float64) float64 {
	if len(values) == 0 {
		return 0
	}
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// Series holds microseconds by rank and then by sample.
type Series [][]float64

// Pick makes a series of one figure from each rank's samples.
func Pick[Sample any](byRank [][]Sample, figure func(Sample) float64) Series {
	series := make(Series, len(byRank))
	for rank, samples := range byRank {
		for _, sample := range samples {
			series[rank] = append(series[rank], figure(sample))
		}
	}
	return series
}

// Highest gives each sample's value. A step ends with its slowest rank, so that is the highest.
func (s Series) Highest() []float64 {
	highest := slices.Clone(s[0])
	for _, samples := range s[1:] {
		for i := range min(len(samples), len(highest)) {
			highest[i] = max(highest[i], samples[i])
		}
	}
	return highest
}

// Median is the median of the samples' values.
func (s Series) Median() float64 { return Median(s.Highest()) }

// RankMedians gives each rank's own median.
func (s Series) RankMedians() []float64 {
	medians := make([]float64, len(s))
	for rank, samples := range s {
		medians[rank] = Median(samples)
	}
	return medians
}

// Summarise gives the figures of some times, of the waits within them, and of their limit.
func Summarise(times, waits, limit Series) result.Timing {
	samples := times.Highest()
	return result.Timing{
		MedianUs: Median(samples), MinUs: slices.Min(samples), MaxUs: slices.Max(samples), LimitUs: limit.Median(),
		SamplesUs: samples, RankMedianUs: times.RankMedians(), RankWaitUs: waits.RankMedians(),
	}
}

// Straggler is the rank that the others wait for, which is the one that waits least. All ranks
// take about equally long, so their times cannot tell. People drain GPUs on this, so it is nil
// unless that rank holds the others up by a share of the round trip that matters.
func Straggler(waitUs []float64, roundTripUs float64) *int {
	const leastShare = 0.05
	least := slices.Index(waitUs, slices.Min(waitUs))
	others := slices.Delete(slices.Clone(waitUs), least, least+1)
	if len(others) == 0 || Median(others)-waitUs[least] < leastShare*roundTripUs {
		return nil
	}
	return &least
}

// Unsteady reports whether a time is mostly noise: its samples lie far apart, or it is far below
// its own limit.
func Unsteady(t result.Timing) bool {
	samples := stats.Sample{Xs: t.SamplesUs}
	return samples.Quantile(0.9)-samples.Quantile(0.1) > t.MedianUs || t.LimitUs > 1.5*t.MedianUs
}

// Bandwidth is the rate of a link that carried these bytes in this time, or nil if it carried none.
func Bandwidth(bytes int64, us, nominalGBps float64) *result.Link {
	if bytes == 0 || us <= 0 {
		return nil
	}
	return &result.Link{GBps: float64(bytes) / us / 1e3, NominalGBps: nominalGBps}
}
