package routing

import (
	"math/bits"
	"math/rand/v2"
)

// stream gives random numbers that are the same on every machine and with every Go release.
type stream struct{ *rand.PCG }

// Streams that belong to no rank.
const (
	zipfOrderStream = -1 - iota
	shuffleStream
)

func newStream(seed uint64, rank, draw int) stream {
	key := mix(mix(seed) + uint64(rank))
	return stream{rand.NewPCG(key, mix(key+uint64(draw)))}
}

// mix is SplitMix64's output function, which makes neighbouring seeds unrelated.
func mix(x uint64) uint64 {
	x += 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// below returns a number from 0 to n-1.
func (s stream) below(n int) int {
	high, _ := bits.Mul64(s.Uint64(), uint64(n))
	return int(high)
}

// permutation returns the numbers below n in a random order.
func (s stream) permutation(n int) []int32 {
	order := make([]int32, n)
	for i := range order {
		j := s.below(i + 1)
		order[i] = order[j]
		order[j] = int32(i)
	}
	return order
}
