// Package kernels holds the kernels' one source, and the plan that every build runs them by: a
// case's window layout and its lists of launches. It does not depend on CUDA.
package kernels

import (
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"io/fs"
)

// Embedding also makes Go rebuild the backends when a kernel changes: its cache does not follow
// #include out of a package.
//
//go:embed *.cu *.h platform stages
var sources embed.FS

// Fingerprint is equal for binaries with the same kernels.
func Fingerprint() string {
	hash := sha256.New()
	// Reading embedded files cannot fail.
	_ = fs.WalkDir(sources, ".", func(path string, _ fs.DirEntry, _ error) error {
		text, _ := sources.ReadFile(path)
		hash.Write(text)
		return nil
	})
	return hex.EncodeToString(hash.Sum(nil)[:6])
}
