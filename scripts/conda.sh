#!/bin/sh
# Makes a conda environment from conda-forge, unless it is already there with these packages.
#
#   conda.sh FOLDER PACKAGE...
#   conda.sh                     only succeeds if micromamba, mamba or conda is at hand
set -eu
for tool in micromamba "${MAMBA_EXE:-mamba}" "${CONDA_EXE:-conda}" ""; do
    ! command -v "$tool" >/dev/null || break
done
[ $# != 0 ] || { [ -n "$tool" ]; exit; }

case $1 in /*) prefix=$1 ;; *) prefix=$PWD/$1 ;; esac
shift
# An environment cannot be moved, so its place is part of what was asked for.
record=$prefix/conda-meta/asked-for
[ "$(cat "$record" 2>/dev/null)" != "$prefix $*" ] || exit 0
[ -n "$tool" ] || { echo "micromamba, mamba or conda is needed to make $prefix." >&2; exit 1; }
echo "Installing into $prefix: $*"
[ ! -d "$prefix/conda-meta" ] || rm -rf "$prefix"
"$tool" create -y -p "$prefix" --override-channels -c conda-forge "$@" >/dev/null
echo "$prefix $*" >"$record"
