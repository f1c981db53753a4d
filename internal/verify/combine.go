package verify

import (
	"cmp"
	"math"
	"slices"

	"epbench/internal/ep"
)

const (
	// The stand-in expert multiplies a row by a gain from 1 to maxGain, which depends on its rank,
	// its slot and the column modulo gainColumns.
	maxGain     = 4
	gainColumns = 32
)

type block [ep.ScaleBlock]float32

// contribution is what one rank's experts do to a token.
type contribution struct {
	rank, node int
	gain       [gainColumns]float32
}

// contributions appends those of each rank that a token reaches, in rank order.
func (r *Reference) contributions(all []contribution, t Token) []contribution {
	hash, slotsPerRank := r.hash(t), r.c.SlotsPerRank()
	for k, id := range t.IDs {
		if id < 0 {
			continue
		}
		rank := int(id) / slotsPerRank
		i, found := slices.BinarySearchFunc(all, rank, func(c contribution, rank int) int { return cmp.Compare(c.rank, rank) })
		if !found {
			all = slices.Insert(all, i, contribution{rank: rank, node: r.c.NodeSizes.Node(rank)})
		}
		gains := mix(uint64(rank)<<32 | uint64(id))
		for column := range gainColumns {
			all[i].gain[column] += weight(hash, k) * float32(1+gains>>(2*column)%maxGain)
		}
	}
	return all
}

// expert gives one block of the row that a rank's experts return.
func (r *Reference) expert(row, input []float32, c *contribution) {
	for i, x := range input {
		row[i] = c.gain[i%gainColumns] * x
	}
	r.roundToOutput(row)
}

// lossless reports whether nothing is ever rounded.
func (r *Reference) lossless() bool {
	return r.exact && r.c.CombineDType == ep.BF16 && r.c.QuantType == ep.QuantNone
}

func (r *Reference) roundToOutput(row []float32) {
	if r.lossless() {
		return // nothing would change, and this is most of the work
	}
	for i, x := range row {
		row[i] = r.output.round(x)
	}
}

// travel rounds one block as the wire does.
func (r *Reference) travel(row []float32) {
	if r.c.QuantType == ep.QuantNone {
		return
	}
	scale := float32(1)
	if largest := largestOf(row); r.c.QuantType == ep.QuantBlockwise && largest > FP8Max {
		scale = math.Float32frombits(math.Float32bits(largest*(1.0/FP8Max)) &^ 0xff)
	}
	fp8, factor := formats[ep.FP8], 1/scale
	for i, x := range row {
		row[i] = fp8.round(x*factor) * scale
	}
}

func largestOf(row []float32) float32 {
	var largest float32
	for _, x := range row {
		if abs(x) > largest {
			largest = abs(x)
		}
	}
	return largest
}

// combine gives one block of a token's output, and the sum of its terms' magnitudes. With two
// hops, each other node's terms are summed, and rounded to the wire's format, before they cross.
func (r *Reference) combine(sum, magnitude, input []float32, terms []contribution, home int) {
	var rowBlock, partialBlock block
	row, partial := rowBlock[:len(input)], partialBlock[:len(input)]
	clear(sum)
	clear(magnitude)
	for i := range terms {
		r.expert(row, input, &terms[i])
		r.travel(row)
		if !r.exact {
			for j, x := range row {
				magnitude[j] += abs(x)
			}
		}
		if !r.c.KernelType.TwoHop() || terms[i].node == home {
			add(sum, row)
			continue
		}
		add(partial, row)
		if i+1 == len(terms) || terms[i+1].node != terms[i].node {
			if r.c.QuantType == ep.QuantNone {
				r.roundToOutput(partial)
			}
			r.travel(partial)
			add(sum, partial)
			clear(partial)
		}
	}
	r.roundToOutput(sum)
}

func add(sum, row []float32) {
	for i, x := range row[:len(sum)] {
		sum[i] += x
	}
}
