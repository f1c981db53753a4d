package verify

import (
	"encoding/binary"
	"math"

	"epbench/internal/ep"
)

// format is a narrow floating-point type, described by its fields.
type format struct {
	bits, mantissaBits, bias int
	largest                  float32
}

var formats = map[ep.DType]format{
	ep.BF16: {bits: 16, mantissaBits: 7, bias: 127, largest: 0x1.fep127},
	ep.FP8:  {bits: 8, mantissaBits: 3, bias: 7, largest: FP8Max},
	ep.FP4:  {bits: 4, mantissaBits: 1, bias: 1, largest: 6},
}

// FP8Max is the largest finite E4M3 value.
const FP8Max = 448

func abs(x float32) float32 { return math.Float32frombits(math.Float32bits(x) &^ (1 << 31)) }

// round gives the nearest value of the format, ties to even, and saturates.
func (f format) round(x float32) float32 {
	// The format's values near x are multiples of one power of two. Adding a float64 whose last
	// bit is worth that much leaves the rounding to the processor.
	exponent := max(int(math.Float32bits(x)>>23&0xff)-127, 1-f.bias)
	magic := math.Float64frombits(uint64(1023+52+exponent-f.mantissaBits)<<52 | 1<<51)
	rounded := float32(float64(x) + magic - magic)
	if rounded > f.largest {
		return f.largest
	}
	if rounded < -f.largest {
		return -f.largest
	}
	return rounded
}

// decode gives a code's value. Codes beyond the largest value are NaN.
func (f format) decode(code uint16) float32 {
	magnitude := int(code) & (1<<(f.bits-1) - 1)
	exponent, mantissa := magnitude>>f.mantissaBits, magnitude&(1<<f.mantissaBits-1)
	if exponent > 0 {
		mantissa += 1 << f.mantissaBits
	}
	value := math.Ldexp(float64(mantissa), max(exponent, 1)-f.bias-f.mantissaBits)
	if value > float64(f.largest) {
		value = math.NaN()
	}
	if code>>(f.bits-1) != 0 {
		value = -value
	}
	return float32(value)
}

// encode gives the code of one of the format's values.
func (f format) encode(value float32) uint16 {
	_, exponent := math.Frexp(float64(value))
	exponent = max(exponent-1, 1-f.bias)
	if value == 0 {
		return 0
	}
	// A normal value's leading bit carries into the exponent field.
	code := uint16((exponent+f.bias-1)<<f.mantissaBits + int(math.Ldexp(float64(abs(value)), f.mantissaBits-exponent)))
	if value < 0 {
		code |= 1 << (f.bits - 1)
	}
	return code
}

// code reads one element of a row.
func (f format) code(row []byte, column int) uint16 {
	switch f.bits {
	case 16:
		return binary.LittleEndian.Uint16(row[2*column:])
	case 8:
		return uint16(row[column])
	default:
		return uint16(row[column/2] >> (column % 2 * 4) & 0xf)
	}
}

// setCode writes one element of a row that starts out as zeros.
func (f format) setCode(row []byte, column int, code uint16) {
	switch f.bits {
	case 16:
		binary.LittleEndian.PutUint16(row[2*column:], code)
	case 8:
		row[column] = byte(code)
	default:
		row[column/2] |= byte(code) << (column % 2 * 4)
	}
}

// values tabulates the format by code.
func (f format) values() []float32 {
	table := make([]float32, 1<<f.bits)
	for code := range table {
		table[code] = f.decode(uint16(code))
	}
	return table
}
