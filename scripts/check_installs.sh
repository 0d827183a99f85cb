#!/bin/sh
# Tries each way of installing the last commit, outside the checkout. It needs Debian, micromamba,
# and root for the routes that make a system tree. Arguments choose routes; by default all run.
#
#   wheel    `make wheel`, in a root that has only glibc 2.28: Python 3.11 and 3.13, C, HTTPS
#   symbols  that wheel in one process with h5py, GDAL and PyTorch
#   sdist    pip install of the source archive
#   git      pip install git+file://...
#   clang    the C tests, built with clang
#   minimal  the C tests, built without the network and images
#   aarch64  the C tests, cross-built and run under qemu
#   debian   make demo and make test, in a bare Debian with git and make
#   user     the same without root, and with micromamba; and what pip says there
#
# WHEEL names a wheel to check instead of a new one. PYTEST_ADDOPTS and CMAKE_BUILD_TYPE reach
# `make test`, and can shorten it.
set -eu
checkout=$(cd "$(dirname "$0")/.." && pwd)
wheel=${WHEEL:+$(realpath "$WHEEL")}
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

# with_mounts NAME COMMAND... The mounts are private, and end with the command.
with_mounts() {
    # shellcheck disable=SC2016
    unshare --mount sh -ec 'mount -t proc proc "$0/proc"; mount --rbind /dev "$0/dev"; exec "$@"' "$@"
}

# in_tree NAME USER COMMANDS
in_tree() {
    with_mounts "$1" chroot --userspec="$2:$2" "$1" env -i HOME="/home/$2" LANG=C.UTF-8 \
        PIP_CERT=/etc/outer.crt SSL_CERT_FILE=/etc/outer.crt CURL_CA_BUNDLE=/etc/outer.crt \
        MAMBA_SSL_VERIFY=/etc/outer.crt \
        PYTEST_ADDOPTS="${PYTEST_ADDOPTS:-}" CMAKE_BUILD_TYPE="${CMAKE_BUILD_TYPE:-}" \
        PATH=/usr/sbin:/usr/bin:/sbin:/bin sh -ec "cd; $3"
}

# in_bare FOLDER COMMAND... There is no shell in that root.
in_bare() {
    folder=$1
    shift
    # shellcheck disable=SC2086
    with_mounts bare env -i ${setting:-} "$(command -v unshare)" --root=bare --wd="/$folder" "$@"
}

install_with_pip() {
    rm -rf env job && mkdir job
    python3 -m venv env
    env/bin/pip install -q "$1"
    (cd job && ../env/bin/python ../source/tests/installed/main_job.py)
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

fail() {
    echo "$*" >&2
    exit 1
}

# Sets $wheel, building it once.
find_wheel() {
    [ -n "${wheel:-}" ] || { make -s -C source wheel && wheel=$(echo "$work"/source/dist/*.whl); }
}

# install_wheel FOLDER CONDA_PACKAGE...
install_wheel() {
    source/scripts/conda.sh "$@" pip >/dev/null
    "$1/bin/python" -m pip install -q --root-user-action=ignore "$wheel"
}

route_wheel() {
    find_wheel
    [ "$(wc -c <"$wheel")" -lt 15000000 ] || fail "The wheel has 15 MB or more"
    install_wheel audit python=3.13 auditwheel c-compiler binutils cmake ninja pkg-config \
        "sysroot_linux-$(uname -m | sed 's/x86_//')=2.28"
    audit/bin/auditwheel show "$wheel" 2>&1 | tr '\n' ' ' | grep -q 'platform tag: "manylinux_2_28_' ||
        fail "auditwheel gives another tag"
    libraries=$(audit/bin/python -c 'import tensorlith; print(tensorlith.get_library_dir())')
    includes=$(audit/bin/python -c 'import tensorlith; print(tensorlith.get_include())')
    ! grep -rla 'build/wheel/\|_placehold' "$libraries/.." || fail "Those hold a path of the build"
    ls "$libraries"/../../tensorlith-*.dist-info/licenses/bundled/openssl/LICENSE.txt >/dev/null

    # The root has glibc 2.28, and Pythons in folders of their own. Outer paths lead there too.
    mkdir -p bare/proc bare/dev bare/tmp "bare$work" programs
    cp -a audit/*/sysroot/lib64 bare/
    cp -L audit/lib/libgcc_s.so.1 bare/lib64/
    ln -s lib64 bare/lib
    ln -s / "bare$work/bare"
    cp source/tests/installed/*.py bare/
    for version in 3.11 3.13; do
        install_wheel bare/python$version python=$version libstdcxx # NumPy needs that.
        mkdir bare/job$version
        in_bare job$version /python$version/bin/python /main_job.py
    done

    cat >programs/CMakeLists.txt <<END
cmake_minimum_required(VERSION 3.22)
project(user C)
find_package(tensorlith REQUIRED)
add_executable(by_cmake $work/source/examples/example.c)
target_link_libraries(by_cmake tensorlith::tensorlith)
END
    # shellcheck disable=SC2046
    (
        PATH=$work/audit/bin:$PATH
        cd programs
        cc ../source/examples/example.c -I"$includes" -L"$libraries" -ltensorlith -o by_hand
        cc ../source/examples/example.c -o by_pkg_config \
            $(PKG_CONFIG_PATH=$libraries/pkgconfig pkg-config --cflags --libs tensorlith)
        cmake -G Ninja -DCMAKE_PREFIX_PATH="$libraries/cmake" . >log && ninja >log
    )
    for program in by_hand by_pkg_config by_cmake; do
        cp programs/$program bare/
        setting=LD_LIBRARY_PATH=/python3.11/lib/python3.11/site-packages/tensorlith/lib \
            in_bare tmp /$program $program.zarr | grep '0 wrong'
    done

    audit/bin/openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=127.0.0.1 \
        -addext subjectAltName=IP:127.0.0.1 -keyout key -out certificate 2>/dev/null
    cat key certificate >bare/identity
    read_https refused
    for file in ssl/certs/ca-certificates.crt pki/ca-trust/extracted/pem/tls-ca-bundle.pem \
        pki/tls/certs/ca-bundle.crt ssl/ca-bundle.pem ssl/cert.pem; do
        install -D certificate bare/etc/$file
        read_https trusted
        cp audit/ssl/cacert.pem bare/etc/$file
        read_https refused
        rm -r bare/etc
        echo "HTTPS trusts /etc/$file"
    done
    install -D certificate bare/trusted/own.pem
    audit/bin/openssl rehash bare/trusted
    read_https trusted SSL_CERT_FILE=/trusted/own.pem
    read_https trusted SSL_CERT_DIR=/trusted
}

# read_https trusted|refused [VARIABLE=VALUE]
read_https() {
    setting=${2:-} in_bare tmp /python3.13/bin/python /https_read.py "$1" /identity
}

route_symbols() {
    find_wheel
    install_wheel peers python=3.13 h5py gdal pytorch-cpu nomkl binutils patchelf
    PATH=$work/peers/bin:$PATH python source/tests/installed/symbols.py
}

route_sdist() {
    python3 -m venv tools && tools/bin/pip install -q build
    tools/bin/python -m build --sdist --outdir dist source >sdist.log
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
    git clone -q source fresh/home/root/tensorlith
    in_tree fresh root 'cd tensorlith; make demo; make test'
}

route_user() {
    make_tree cluster git,make
    chroot cluster useradd --create-home --user-group user
    git clone -q source cluster/home/user/tensorlith
    chroot cluster chown -R user:user /home/user
    in_tree cluster user 'make -C tensorlith demo 2>&1 | grep "sudo apt-get install.*libblosc-dev"'
    cp "$(command -v micromamba)" cluster/usr/bin/
    in_tree cluster user 'tensorlith/scripts/conda.sh python python pip
        python/bin/python -m pip install ./tensorlith 2>&1 | grep -A 12 "cannot be built without"
        cd tensorlith; make demo; make test'
}

# shellcheck disable=SC2046
need $(source/scripts/setup.sh list)
for route in ${*:-wheel symbols sdist git clang minimal aarch64 debian user}; do
    echo "== $route"
    "route_$route"
    echo "== $route works"
done
