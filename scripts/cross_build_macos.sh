#!/bin/sh
# Compiles and links the library and the command for arm64 macOS, on Linux, into build/macos.
# Arguments go to CMake. ZIG is the command that runs zig; by default it comes from PyPI.
#
# MACOS_PREFIX may name a tree with macOS's builds of the dependencies. Any that is not there is
# stood in for by this system's header and a list of its symbols. That checks every call to the
# system, but gives nothing that could run.
set -eu
cd "$(dirname "$0")/.."
out=$PWD/build/macos
prefix=${MACOS_PREFIX:-$out}
mkdir -p "$out/include" "$out/stubs"

if [ -z "${ZIG:-}" ]; then
    [ -d "$out/ziglang" ] || .venv/bin/python -m pip install -q --target "$out" ziglang
    ZIG=$out/ziglang/zig
fi
tool() {
    printf '#!/bin/sh\nexec %s %s "$@"\n' "$ZIG" "$*" >"$out/$1"
    chmod +x "$out/$1"
}
tool ar
tool ranlib
tool cc -target aarch64-macos -fno-sanitize=undefined -L"$out/stubs" \
    -idirafter /usr/include -idirafter "/usr/include/$(cc -print-multiarch)"

# stub NAME INSTALL_NAME, with the symbols on its input.
stub() {
    cat >"$out/stubs/lib$1.tbd" <<EOF
--- !tapi-tbd
tbd-version: 4
targets: [ arm64-macos ]
install-name: '$2'
exports:
  - targets: [ arm64-macos ]
    symbols: [ $(sed 's/@.*//; s/^/_/' | sort -u | paste -sd, -) ]
...
EOF
}
printf '%s\n' iconv iconv_open iconv_close | stub iconv /usr/lib/libiconv.2.dylib

libraries=$(awk '$1 == "-" && $5 != "-" { print $5 }' environment.yml)
for library in $libraries; do
    name=$(echo "$library" | tr -d '()')
    file=$prefix/lib/lib$name.dylib
    if [ "$name" = "$library" ] && [ ! -e "$file" ]; then
        file=$out/stubs/lib$name.tbd
        nm -D --defined-only -j "$(cc -print-file-name="lib$name.so")" |
            stub "$name" "@rpath/lib$name.dylib"
    fi
    set -- "$@" "-D${name}_INCLUDE_DIR=$prefix/include" "-D${name}_LIBRARY=$file"
done

cmake -S . -B "$out" -G Ninja --log-level=WARNING -DCMAKE_SYSTEM_NAME=Darwin \
    -DCMAKE_SYSTEM_PROCESSOR=arm64 -DCMAKE_C_COMPILER="$out/cc" -DCMAKE_AR="$out/ar" \
    -DCMAKE_RANLIB="$out/ranlib" -DCMAKE_INSTALL_NAME_TOOL=false -DCMAKE_SKIP_RPATH=ON \
    -DCMAKE_BUILD_TYPE=None -DTENSORLITH_WERROR=ON "$@"
cmake --build "$out" -- -k 0
