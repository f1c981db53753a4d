#!/usr/bin/env bash
# Makes a tarball of epbench, its docs and the GPU check, and prints its path.
set -euo pipefail

if [[ $# -lt 1 || $# -gt 2 || $1 == -* ]]; then
	cat >&2 <<'END'
usage: build/package.sh OUTDIR [BINARY]

Packs BINARY, such as the CUDA build's out/epbench. Without one, it builds the CPU binary.
END
	exit 2
fi
root=$(realpath "$(dirname "$0")/..")
mkdir -p "$1"
out=$(realpath "$1")
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

mkdir -p "$stage/tree/bin"
binary=$stage/tree/bin/epbench
if [[ $# -eq 2 ]]; then
	install -m 755 "$2" "$binary"
else
	go build -C "$root" -o "$binary" ./cmd/epbench
fi

settings=$(go version -m "$binary")
[[ $settings =~ GOARCH=([a-z0-9]+) ]]
arch=${BASH_REMATCH[1]}
backend=cpu
if [[ $settings =~ -tags=[^[:space:]]*cuda ]]; then
	backend=cuda
	install -m 755 "$root/build/gpu-check.sh" "$stage/tree/bin"
fi
cp -r "$root/LICENSE" "$root/docs" "$stage/tree"
[[ ! -f $root/README.md ]] || cp "$root/README.md" "$stage/tree"

name=epbench-$backend-linux-$arch
mv "$stage/tree" "$stage/$name"
tar -C "$stage" --owner=0 --group=0 --sort=name -czf "$stage/$name.tar.gz" "$name"
mv "$stage/$name.tar.gz" "$out"
echo "$out/$name.tar.gz"
