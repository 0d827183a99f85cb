#!/bin/sh
# Puts a self-contained manylinux wheel in dist/. It needs micromamba, mamba or conda, and no root.
set -eu
cd "$(dirname "$0")/.."
work=$PWD/build/wheel
prefix=tensorlith_
glibc=2.28

# shellcheck disable=SC2046
scripts/conda.sh "$work/tools" $(scripts/packages.sh conda | sed 's/python=[^ ]*//') \
    $(grep -v '^#' packaging/pins.txt) \
    "sysroot_linux-$(uname -m | sed 's/x86_//')=$glibc" binutils auditwheel wheel scikit-build-core numpy
export PATH="$work/tools/bin:$PATH" CMAKE_PREFIX_PATH="$work/tools" CC=cc
unset CFLAGS CPPFLAGS LDFLAGS CPATH C_INCLUDE_PATH LIBRARY_PATH LD_LIBRARY_PATH PYTHONPATH

rm -rf "$work/stages"
python -s -m pip wheel -q --no-deps --no-build-isolation -w "$work/stages/plain" . \
    -C build-dir="$work/cmake" -C cmake.define.TENSORLITH_BUNDLED=$prefix \
    -C cmake.define.CMAKE_C_FLAGS="-ffile-prefix-map=$PWD/="
wheel unpack -d "$work/stages/unpacked" "$work"/stages/plain/*.whl >/dev/null
# shellcheck disable=SC2046
python -s packaging/bundle.py "$work"/stages/unpacked/* $prefix \
    $(scripts/packages.sh library | grep -o '([^)]*)' | tr -d '()')
wheel pack -d "$work/stages" "$work"/stages/unpacked/* >/dev/null

# Nothing is left for auditwheel to bundle. It gives the tag, or fails if the wheel does not earn it.
rm -f dist/tensorlith-*.whl
auditwheel repair --only-plat --plat "manylinux_$(echo $glibc | tr . _)_$(uname -m)" -z 9 -w dist \
    "$work"/stages/*.whl 2>"$work/auditwheel.log" || { cat "$work/auditwheel.log" >&2; exit 1; }
rm -rf "$work/stages"
ls -l dist/tensorlith-*.whl
