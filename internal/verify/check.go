package verify

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"

	"epbench/internal/ep"
)

// Mismatch is the first wrong thing that a rank found.
type Mismatch struct {
	Phase string
	Rank  int
	// What locates it: the token, and the column or field.
	What            string
	Expected, Found string
}

func (m *Mismatch) Error() string {
	return fmt.Sprintf("wrong data in %s on rank %d: %s: expected %s, found %s", m.Phase, m.Rank, m.What, m.Expected, m.Found)
}

// CheckRecord compares a record that a rank received with the token that belongs there, bit for
// bit. It overwrites scratch, which is as long as a record.
func (r *Reference) CheckRecord(rank int, found, scratch []byte, t Token) *Mismatch {
	r.Record(scratch, t)
	if bytes.Equal(found, scratch) {
		return nil
	}
	at := 0
	for found[at] == scratch[at] {
		at++
	}
	m := &Mismatch{Phase: "dispatch", Rank: rank, What: fmt.Sprintf("token %d of rank %d, ", t.Index, t.Rank)}
	if at < r.c.DType.Bytes(r.c.HiddenDim) {
		column := at * 8 / r.input.bits
		if r.input.code(found, column) == r.input.code(scratch, column) {
			column++ // the other half of an fp4 byte
		}
		m.What += fmt.Sprintf("column %d", column)
		m.Expected, m.Found = r.input.describe(r.input.code(scratch, column)), r.input.describe(r.input.code(found, column))
		return m
	}
	at -= at % 4
	field, show := r.fieldAt((at - r.originOffset) / 4)
	m.What += field
	m.Expected, m.Found = show(binary.LittleEndian.Uint32(scratch[at:])), show(binary.LittleEndian.Uint32(found[at:]))
	return m
}

// fieldAt names a word that follows a record's values, and says how to print it.
func (r *Reference) fieldAt(word int) (string, func(uint32) string) {
	integer := func(w uint32) string { return fmt.Sprint(int32(w)) }
	hex := func(w uint32) string { return fmt.Sprintf("%#08x", w) }
	switch k := r.c.TopK; {
	case word < 0 || word >= 2+2*k+r.c.ScaleDim:
		return "padding", hex
	case word < 2:
		return []string{"origin rank", "origin token"}[word], integer
	case word < 2+k:
		return fmt.Sprintf("id %d", word-2), integer
	case word < 2+2*k:
		return fmt.Sprintf("weight %d", word-2-k), func(w uint32) string { return fmt.Sprint(math.Float32frombits(w)) }
	default:
		return fmt.Sprintf("scale %d", word-2-2*k), hex
	}
}

func (f format) describe(code uint16) string { return fmt.Sprintf("%v (%#x)", f.decode(code), code) }

// Where sums are inexact, another order of adding may move each of a sum's roundings by one bf16
// step. Quantising is not in the bound: the reference rounds as the wire does.
const relativeBound = 0x1p-7

// CheckOutput compares the row that combine gave a token with the sum of its experts' rows.
func (r *Reference) CheckOutput(found []byte, t Token) *Mismatch {
	var room [ep.MaxTopK]contribution
	var sum, magnitude block
	terms, home := r.contributions(room[:0], t), r.c.NodeSizes.Node(t.Rank)
	for ; r.lossless() && len(terms) > 1; terms = terms[1:] {
		add(terms[1].gain[:], terms[0].gain[:]) // the sum of the products is then the product of the sum
	}
	input := r.pool[r.start(t):][:r.c.HiddenDim]
	for first := 0; first < len(input); first += ep.ScaleBlock {
		n := min(ep.ScaleBlock, len(input)-first)
		r.combine(sum[:n], magnitude[:n], input[first:first+n], terms, home)
		for i, want := range sum[:n] {
			code := r.output.code(found, first+i)
			if got := r.outputValues[code]; got != want && !(abs(got-want) <= relativeBound*magnitude[i]) {
				return &Mismatch{
					Phase: "combine", Rank: t.Rank, What: fmt.Sprintf("token %d, column %d", t.Index, first+i),
					Expected: r.output.describe(r.output.encode(want)), Found: r.output.describe(code),
				}
			}
		}
	}
	return nil
}
