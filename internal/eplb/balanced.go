package eplb

func placeBalanced(load []float64, ranks, slots int) Placement {
	return placeDeepSeek(load, ranks, slots)
}
