package wideep

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"slices"

	"go.yaml.in/yaml/v3"
)

// Digest is equal for configs that describe the same serving run, wherever it is submitted and
// however the file is laid out.
func (c *Config) Digest() string {
	return digest(c.root(), "slurm", "environment.container_image", "environment.container_mount", "environment.work_dir", "environment.log_dir")
}

// Digest is equal for workers with the same settings, but for the balancer, which may be inline
// or a file.
func (w Worker) Digest() string { return digest(w.node, balancerKey) }

// WorkerFileDigest is the Digest of a file such as gen_config.yaml, or empty if it cannot be read.
func WorkerFileDigest(path string) string {
	doc, _, err := readTree(path)
	if err != nil {
		return ""
	}
	return Worker{node: doc.Content[0]}.Digest()
}

func digest(node *yaml.Node, without ...string) string {
	node = clone(node)
	for _, key := range without {
		remove(node, key)
	}
	hash := sha256.New()
	writeValues(hash, node)
	return fmt.Sprintf("%.8x", hash.Sum(nil))
}

func writeValues(w io.Writer, node *yaml.Node) {
	fmt.Fprintf(w, "%q(", node.Value)
	children := node.Content
	if node.Kind == yaml.MappingNode {
		byKey := func(a, b []*yaml.Node) int { return cmp.Compare(a[0].Value, b[0].Value) }
		children = slices.Concat(slices.SortedFunc(slices.Chunk(children, 2), byKey)...)
	}
	for _, child := range children {
		writeValues(w, child)
	}
	fmt.Fprint(w, ")")
}
