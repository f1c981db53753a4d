#!/usr/bin/env bash
# Installs what the CUDA build needs from conda-forge: nvcc, NCCL, CMake and the disassemblers.
# It needs no GPU, driver or root, and does nothing if they are already there.
set -euo pipefail

if [[ $# -ne 1 || $1 == -* || -z $1 ]]; then
	echo "usage: build/get-cuda.sh PREFIX" >&2
	exit 2
fi
prefix=$(realpath -m "$1")

packages=(
	cuda-version=12.9 nccl=2.32.3 cuda-nvcc cuda-cudart-dev cuda-cudart-static cuda-nvtx-dev
	cuda-profiler-api cuda-cuobjdump cuda-nvdisasm cmake make
)

installed() {
	local package name version
	for package in "${packages[@]}"; do
		IFS='=' read -r name version <<<"$package"
		compgen -G "$prefix/conda-meta/$name-${version:-[0-9]}*.json" >/dev/null || return 1
	done
}

if ! installed; then
	if ! command -v micromamba >/dev/null; then
		echo "get-cuda.sh: micromamba is not on PATH: install it first, or use a CUDA toolkit that you have" >&2
		exit 3
	fi
	action=create
	if [[ -d $prefix/conda-meta ]]; then
		action=install
	elif [[ -e $prefix ]] && ! rmdir "$prefix" 2>/dev/null; then
		echo "get-cuda.sh: $prefix holds other files: give a new or empty folder" >&2
		exit 2
	fi
	micromamba "$action" --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}" >&2
fi

echo "The toolkit is in $prefix. To use it:" >&2
# shellcheck disable=SC2016 # the caller's shell expands $PATH
printf 'export PATH=%q:"$PATH"\n' "$prefix/bin"
