#!/bin/sh
# Installs what is missing: system packages, then a virtual environment in the checkout.
#
#   setup.sh          to build and run
#   setup.sh test     also to test
#   setup.sh lint     also to lint
#   setup.sh fuzz     also to test and fuzz
#   setup.sh bench    also to test and measure
#   setup.sh extras   to build and run, and a second environment for tests/extras
#   setup.sh list     only names the Debian packages that the C library and its tests need
set -eu
cd "$(dirname "$0")/.."
level=${1:-build}
extras=false
[ "$level" != extras ] || { level=build extras=true; }

packages="build-essential cmake ninja-build pkg-config"
packages="$packages libblosc-dev libbz2-dev libdeflate-dev libisal-dev liblz4-dev liblzma-dev"
packages="$packages libzstd-dev libaec-dev libzfp-dev libjpeg-dev libpng-dev libtiff-dev libwebp-dev"
packages="$packages libbrotli-dev libcurl4-openssl-dev libexpat1-dev libssl-dev ca-certificates"
[ "$level" = build ] || packages="$packages libcmocka-dev bindfs"
[ "$level" != lint ] || packages="$packages clang-tidy"
[ "$level" != fuzz ] || packages="$packages clang libclang-rt-dev llvm"
[ "$level" != list ] || { echo "$packages"; exit; }

python_is_fit() {
    "$1" -c '
import ensurepip, os, sys, sysconfig
header = os.path.join(sysconfig.get_path("include"), "Python.h")
sys.exit(sys.version_info < (3, 11) or not os.path.exists(header))' 2>/dev/null
}

find_python() {
    for python in ${PYTHON:-} python3 python3.14 python3.13 python3.12 python3.11; do
        if python_is_fit "$python"; then return 0; fi
    done
    return 1
}

install_with_apt() {
    missing=""
    for package in $packages; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q "ok installed" ||
            missing="$missing $package"
    done
    [ -n "$missing" ] || find_python || missing=" "
    [ -n "$missing" ] || return 0
    sudo=""
    [ "$(id -u)" = 0 ] || sudo=sudo
    $sudo apt-get update -qq
    if ! find_python; then
        # Where the default Python is too old, as on Ubuntu 22.04, 3.11 is a package of its own.
        default=$(apt-cache policy python3 | sed -n 's/.*Candidate: //p')
        if dpkg --compare-versions "$default" ge 3.11; then
            missing="$missing python3-dev python3-venv"
        else
            missing="$missing python3.11-dev python3.11-venv"
        fi
    fi
    echo "Installing:$missing"
    # shellcheck disable=SC2086
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
}

# Installing the package would start a server on port 80, so only its program is unpacked.
unpack_nginx() {
    if PATH="$PATH:/usr/sbin" command -v nginx >/dev/null || [ -x build/servers/nginx/usr/sbin/nginx ]; then
        return 0
    fi
    mkdir -p build/servers/nginx
    (
        cd build/servers/nginx
        sudo=""
        [ "$(id -u)" = 0 ] || sudo=sudo
        apt-get download -qq nginx 2>/dev/null || { $sudo apt-get update -qq && apt-get download -qq nginx; }
        dpkg-deb -x nginx_*.deb .
        # Before Debian 12 and Ubuntu 24.04 the program has a package of its own.
        [ -x usr/sbin/nginx ] || { apt-get download -qq nginx-light && dpkg-deb -x nginx-light_*.deb .; }
        rm ./*.deb
    )
}

has_everything() {
    headers="blosc.h bzlib.h libdeflate.h isa-l/crc.h lz4.h lzma.h zstd.h libaec.h zfp.h"
    headers="$headers stdio.h jpeglib.h png.h tiffio.h webp/decode.h"
    headers="$headers brotli/decode.h curl/curl.h expat.h openssl/evp.h"
    [ "$level" = build ] || headers="$headers stdarg.h stddef.h stdint.h setjmp.h cmocka.h"
    # shellcheck disable=SC2086
    printf '#include <%s>\n' $headers | ${CC:-cc} -E - >/dev/null 2>&1 &&
        command -v cmake >/dev/null && command -v ninja >/dev/null && find_python
}

if command -v apt-get >/dev/null; then
    install_with_apt
    [ "$level" = build ] || unpack_nginx
elif ! has_everything; then
    cat >&2 <<'END'
tensorlith needs a C compiler, CMake, Ninja, pkg-config, Python 3.11 or later with its headers, and
the development files of c-blosc 1, bzip2, libdeflate, ISA-L, LZ4, xz, zstd, libaec, zfp,
libjpeg-turbo, libpng, libtiff, libwebp, Brotli, libcurl, expat, OpenSSL and (to test) cmocka and nginx.

  Fedora: dnf install gcc cmake ninja-build pkgconf python3-devel blosc-devel bzip2-devel \
              libdeflate-devel isa-l-devel lz4-devel xz-devel libzstd-devel libjpeg-turbo-devel \
              libpng-devel libtiff-devel libwebp-devel brotli-devel libcurl-devel expat-devel \
              openssl-devel libaec-devel zfp-devel libcmocka-devel nginx
  Arch:   pacman -S gcc cmake ninja pkgconf python blosc bzip2 libdeflate isa-l lz4 xz zstd \
              libjpeg-turbo libpng libtiff libwebp brotli curl expat openssl libaec zfp cmocka nginx
END
    exit 1
fi

make_environment() {
    [ ! -x "$1/bin/pip" ] || return 0
    find_python || { echo "Python 3.11 or later, with its headers, is needed." >&2; exit 1; }
    "$python" -m venv "$1"
}

install_requirements() {
    cmp -s "$2" "$1/$2" && return 0
    "$1/bin/pip" install -q --disable-pip-version-check -r "$2"
    cp "$2" "$1/"
}

make_environment .venv
if [ "$level" = build ]; then
    .venv/bin/python -c 'import numpy, ml_dtypes' 2>/dev/null ||
        .venv/bin/pip install -q --disable-pip-version-check 'numpy>=2.0' ml_dtypes
else
    install_requirements .venv requirements-dev.txt
fi
[ "$level" != bench ] || install_requirements .venv requirements-bench.txt
.venv/bin/python scripts/link_checkout.py

if $extras; then
    make_environment build/extras
    install_requirements build/extras requirements-extras.txt
    build/extras/bin/python scripts/link_checkout.py
fi
