#!/bin/sh
# Installs what is missing: what environment.yml lists, then a virtual environment in the checkout.
# The former comes from apt, or else, and always with TENSORLITH_CONDA=1, from conda-forge into
# build/conda, which the Makefile puts first on the PATH.
#
#   setup.sh          to build and run
#   setup.sh test     also to test
#   setup.sh lint     also to lint
#   setup.sh fuzz     also to test and fuzz
#   setup.sh bench    also to test and measure
#   setup.sh extras   to build and run, and Chromium and a second environment for tests/extras
#   setup.sh list     only names the Debian packages that the C library and its tests need
set -eu
cd "$(dirname "$0")/.."
level=${1:-build}
extras=false
[ "$level" != extras ] || { level=build extras=true; }
rows="test"
[ "$level" != build ] || rows=""

packages=$(scripts/packages.sh apt $rows)
[ "$level" = build ] || packages="$packages bindfs"
! $extras || packages="$packages chromium"
[ "$level" != lint ] || packages="$packages clang-tidy"
[ "$level" != fuzz ] || packages="$packages clang libclang-rt-dev llvm"
[ "$level" != list ] || { echo "$packages"; exit; }

# Sets $python. 3.13 comes first, since the current releases of the peers do not install on 3.11.
find_python() {
    for name in ${PYTHON:-} python3.13 python3.12 python3 python3.14 python3.11; do
        # pyenv's shims run only a version that is selected.
        for selected in "${PYENV_VERSION:-}" "${name#python}"; do
            python=$(PYENV_VERSION=$selected "$name" -c '
import ensurepip, os, sys, sysconfig
assert sys.version_info >= (3, 11) and os.path.exists(sysconfig.get_path("include") + "/Python.h")
print(os.path.realpath(sys.executable))' 2>/dev/null) && return 0
        done
    done
    return 1
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

may_be_root() {
    [ "$(id -u)" = 0 ] || { command -v sudo >/dev/null && id -nG | grep -qwE 'sudo|admin'; } ||
        sudo -n -l apt-get >/dev/null 2>&1
}

install_with_apt() {
    missing=""
    for package in $packages; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q "ok installed" ||
            missing="$missing $package"
    done
    [ -n "$missing" ] || find_python || missing=" "
    [ -n "$missing" ] || return 0
    as_root apt-get update -qq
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
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
}

has_nginx() {
    PATH="$PATH:/usr/sbin:build/servers/nginx/usr/sbin" command -v nginx >/dev/null
}

# Installing the package would start a server on port 80, so only its program is unpacked.
unpack_nginx() (
    mkdir -p build/servers/nginx
    cd build/servers/nginx
    apt-get download -qq nginx 2>/dev/null || { as_root apt-get update -qq && apt-get download -qq nginx; }
    dpkg-deb -x nginx_*.deb .
    # Before Debian 12 and Ubuntu 24.04 the program has a package of its own.
    [ -x usr/sbin/nginx ] || { apt-get download -qq nginx-light && dpkg-deb -x nginx-light_*.deb .; }
    rm ./*.deb
)

has_everything() {
    # shellcheck disable=SC2046
    printf '#include <%s>\n' $(scripts/packages.sh header $rows) | ${CC:-cc} -E - >/dev/null 2>&1 &&
        command -v cmake >/dev/null && command -v ninja >/dev/null && find_python &&
        { [ "$level" = build ] || has_nginx; }
}

install_with_conda() {
    # shellcheck disable=SC2046
    scripts/conda.sh build/conda $(scripts/packages.sh conda test)
    PYTHON=$PWD/build/conda/bin/python
}

if [ -n "${TENSORLITH_CONDA:-}" ] || [ -d build/conda ]; then
    install_with_conda
elif command -v apt-get >/dev/null && may_be_root; then
    install_with_apt
    [ "$level" = build ] || has_nginx || unpack_nginx
elif has_everything; then
    :
elif scripts/conda.sh; then
    install_with_conda
else
    echo "tensorlith needs a C compiler, Python 3.11 or later, and some libraries." >&2
    scripts/packages.sh advise $rows >&2
    echo "Once one of those three is on the PATH, make does that by itself." >&2
    exit 1
fi

make_environment() {
    find_python || { echo "Python 3.11 or later, with its headers, is needed." >&2; exit 1; }
    [ ! -x "$1/bin/pip" ] || [ "$(realpath "$1/bin/python")" != "$python" ] || return 0
    # What was configured for another Python, or another set of libraries, is of no use.
    [ ! -e "$1" ] || rm -f build/*/CMakeCache.txt
    "$python" -m venv --clear "$1"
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
