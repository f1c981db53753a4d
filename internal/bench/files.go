package bench

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"epbench/internal/cluster"
)

// fileSettings say what this process read in the files that its flags name, since a path may hold
// another file on another node.
func (w *workload) fileSettings() []cluster.Setting {
	m := w.model
	settings := []cluster.Setting{{Name: "what --model holds", Value: fmt.Sprintf(
		"hidden %d, top-%d of %d, %d of %d groups", m.Hidden, m.TopK, m.Experts, m.GroupsPerToken, m.ExpertGroups)}}
	if w.trace == nil {
		return settings
	}
	hash := sha256.New()
	fmt.Fprint(hash, w.trace.Experts(), w.trace.TopK())
	for _, layer := range w.trace.Layers() {
		fmt.Fprint(hash, layer)
	}
	for rank, stream := range w.trace.Tokens() {
		for ids := range slices.Chunk(stream.IDs, 4096) {
			fmt.Fprint(hash, rank, ids)
		}
	}
	return append(settings, cluster.Setting{Name: "what --routing-trace holds", Value: fmt.Sprintf("digest %.6x", hash.Sum(nil))})
}
