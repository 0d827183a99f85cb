#!/bin/sh
# Installs what only tests/services needs into build/services, from conda-forge.
set -eu
cd "$(dirname "$0")/.."
command -v micromamba >/dev/null || { echo "micromamba is needed." >&2; exit 1; }

# install PROGRAM PACKAGE...
install() {
    prefix=$PWD/build/services/$1
    [ ! -x "$prefix/bin/$1" ] || return 0
    shift
    micromamba create -q -y -p "$prefix" -c conda-forge "$@"
}

install rclone rclone libfuse3
install garage garage
install weed seaweedfs
