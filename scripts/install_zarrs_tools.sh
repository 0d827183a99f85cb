#!/bin/sh
# Builds the two programs of zarrs_tools that bench/native_zarrs.py races, into build/zarrs. That
# takes some minutes. Without a cargo that is recent enough, Rust comes from conda-forge.
set -eu
cd "$(dirname "$0")/.."
version=0.8.1 least_rust=91
! build/zarrs/bin/zarrs_reencode --version 2>/dev/null | grep -qF "$version" || exit 0

rust=$(cargo --version 2>/dev/null | cut -d . -f 2)
if [ "${rust:-0}" -lt $least_rust ]; then
    scripts/conda.sh build/rust "rust>=1.$least_rust"
    PATH=$PWD/build/rust/bin:$PATH
fi
cargo install zarrs_tools --version $version --locked --root build/zarrs --features benchmark \
    --bin zarrs_benchmark_read_sync --bin zarrs_reencode
