#!/bin/sh
# Tries each way of installing the last commit, outside the checkout. It needs Debian, and root for
# the routes that make a system tree. Arguments choose routes; by default it runs them all.
#
#   wheel    a repaired wheel, in a bare Debian that has none of our libraries
#   sdist    pip install of the source archive
#   git      pip install git+file://...
#   clang    the C tests, built with clang
#   minimal  the C tests, built without the network and images
#   aarch64  the C tests, cross-built and run under qemu
#   debian   make demo and make test, in a bare Debian with git and make
set -eu
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT
chmod 755 "$work"
git clone -q "$checkout" "$work/source"
cd "$work"
unset PYTHONPATH
suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)

need() {
    dpkg -s "$@" >/dev/null 2>&1 ||
        DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

# make_tree NAME PACKAGES: a bare Debian, which reaches the registries as this machine does.
make_tree() {
    need debootstrap
    debootstrap --variant=minbase --include="ca-certificates,$2" "$suite" "$1" >"$1.log"
    cp /etc/hosts /etc/resolv.conf "$1/etc/"
    cp /etc/ssl/certs/ca-certificates.crt "$1/etc/outer.crt"
}

# in_tree NAME COMMANDS. The mounts are private, and end with the commands.
in_tree() {
    # shellcheck disable=SC2016
    unshare --mount sh -ec 'mount -t proc proc "$0/proc"; mount --rbind /dev "$0/dev"
        exec chroot "$0" env -i HOME=/root LANG=C.UTF-8 PIP_CERT=/etc/outer.crt \
            PATH=/usr/sbin:/usr/bin:/sbin:/bin sh -ec "$1"' "$1" "$2"
}

package() {
    [ -d tools ] || { python3 -m venv tools && tools/bin/pip install -q build auditwheel patchelf; }
    tools/bin/python -m build "$1" --outdir dist source >"build$1.log"
}

install_with_pip() {
    rm -rf env job && mkdir job
    python3 -m venv env
    env/bin/pip install -q "$1"
    (cd job && ../env/bin/python ../source/scripts/main_job.py)
}

# test_c NAME CMAKE_OPTIONS...
test_c() {
    folder=$1
    shift
    cmake -S source -B "$folder" -G Ninja --log-level=WARNING -DTENSORLITH_TESTS=ON \
        -DTENSORLITH_WERROR=ON "$@"
    cmake --build "$folder" -- -k 0 >"$folder.log" || { grep -v '^\[' "$folder.log"; exit 1; }
    ctest --test-dir "$folder" -j "$(nproc)" --output-on-failure
}

route_wheel() {
    package --wheel
    PATH="$work/tools/bin:$PATH" auditwheel repair -w repaired dist/*.whl 2>repair.log ||
        { cat repair.log; exit 1; }
    ls -l repaired
    make_tree bare python3-venv
    cp repaired/*.whl source/scripts/main_job.py bare/root/
    in_tree bare 'cd; ldconfig -p | grep "libcurl\|libblosc" && exit 1
        python3 -m venv env; env/bin/pip install -q ./*.whl; env/bin/python main_job.py'
}

route_sdist() {
    package --sdist
    install_with_pip dist/*.tar.gz
}

route_git() {
    install_with_pip "git+file://$work/source"
}

route_clang() {
    need clang
    test_c clang -DCMAKE_C_COMPILER=clang
}

route_minimal() {
    test_c minimal -DTENSORLITH_NETWORK=OFF -DTENSORLITH_IMAGES=OFF
    if ldd minimal/libtensorlith.so | grep 'png\|jpeg\|tiff\|webp\|expat\|brotli'; then exit 1; fi
}

route_aarch64() {
    need mmdebstrap gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
    libraries=$(source/scripts/setup.sh list | grep -o 'lib[a-z0-9-]*-dev' | paste -sd,)
    mmdebstrap -q --variant=extract --architectures=arm64 --include="$libraries" "$suite" sysroot
    # Absolute links would lead out of the tree.
    find sysroot -lname '/*' | while read -r link; do
        ln -sfnr "sysroot$(readlink "$link")" "$link"
    done
    test_c aarch64 --toolchain "$work/source/cmake/aarch64.cmake" -DCMAKE_SYSROOT="$work/sysroot"
}

route_debian() {
    make_tree fresh git,make
    git clone -q source fresh/root/tensorlith
    in_tree fresh 'cd ~/tensorlith; make demo; make test'
}

# shellcheck disable=SC2046
need $(source/scripts/setup.sh list)
for route in ${*:-wheel sdist git clang minimal aarch64 debian}; do
    echo "== $route"
    "route_$route"
    echo "== $route works"
done
