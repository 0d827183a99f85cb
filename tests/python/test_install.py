"""The examples run, and the library and the package install and work outside the checkout.

scripts/check_installs.sh tries the routes that are too slow for here.
"""

import os
import re
import subprocess
import sys

import pytest
from manual import program_of
from support import ROOT

STRICT = ["-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-pedantic", "-Werror"]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", ROOT / "build/release", "--prefix", folder)
    return folder


@pytest.fixture(scope="module")
def libraries(prefix):
    return next(prefix.rglob("libtensorlith.a")).parent


@pytest.fixture
def environment(libraries):
    paths = {"PKG_CONFIG_PATH": f"{libraries}/pkgconfig", "LD_LIBRARY_PATH": str(libraries)}
    return os.environ | paths


def test_the_python_examples(tmp_path):
    assert "slices match" in run(sys.executable, ROOT / "examples/demo.py", "--small", cwd=tmp_path)
    assert "(10, 500)" in run(sys.executable, ROOT / "examples/example.py", tmp_path / "a.zarr")


@pytest.mark.parametrize(
    ("compiler", "source"), [("cc -std=c11", "example.c"), ("c++ -std=c++11", "example.cpp")]
)
def test_building_with_pkg_config(prefix, environment, tmp_path, compiler, source):
    flags = run("pkg-config", "--cflags", "--libs", "tensorlith", env=environment).split()
    checks = [*STRICT, "-fsanitize=address"]
    run(*compiler.split(), *checks, ROOT / "examples" / source, *flags, "-o", tmp_path / "user")
    run(tmp_path / "user", tmp_path / "a.zarr", env=environment)
    assert "zarr3" in run(prefix / "bin/tensorlith", "info", tmp_path / "a.zarr")

    again = subprocess.run(["./user", "a.zarr"], cwd=tmp_path, env=environment, capture_output=True)
    assert again.returncode == 1
    assert again.stderr.startswith(b"ALREADY_EXISTS: ")
    assert b"Sanitizer" not in again.stderr


def test_building_with_find_package(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.22)
        project(user C)
        find_package(tensorlith REQUIRED)
        add_executable(shared {ROOT}/examples/example.c)
        target_link_libraries(shared tensorlith::tensorlith)
        add_executable(static {ROOT}/examples/example.c)
        target_link_libraries(static tensorlith::static)
    """)
    run("cmake", "-B", "b", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    run("cmake", "--build", tmp_path / "b")
    for program in "shared", "static":
        assert "0 wrong" in run(tmp_path / "b" / program, tmp_path / f"{program}.zarr")


@pytest.mark.parametrize(
    ("compiler", "source", "printed"),
    [("cc -std=c11", "sevens.c", "7\n"), ("c++ -std=c++11", "example.cpp", '"float32"')],
)
def test_programs_of_the_first_release_still_work(environment, tmp_path, compiler, source, printed):
    flags = run("pkg-config", "--cflags", "--libs", "tensorlith", env=environment).split()
    program = tmp_path / "user"
    run(*compiler.split(), *STRICT, ROOT / "tests/c/released" / source, *flags, "-o", program)
    assert printed in run(program, "a.zarr", cwd=tmp_path, env=environment)


def test_cpp_throws_for_a_value_of_another_type(environment, tmp_path):
    (tmp_path / "main.cpp").write_text("""
        #include <iostream>
        #include <tensorlith/tensorlith.hpp>
        int main() {
            tl::kvstore store;
            tl::value written;
            tl::key_list keys;
            tl::check(tl_kvstore_open("memory://", nullptr, store.out(), tl::err()));
            tl::check(tl_kvstore_write(store, "k", "abc", 3, nullptr, written.out(), tl::err()));
            tl::check(tl_kvstore_list(store, "", "", keys.out(), tl::err()));
            const tl::future reading(tl_kvstore_read_async(store, keys->keys[0], 0, -1, nullptr));
            std::cout << tl::await<const tl_value>(reading).size << ' ';
            try {
                tl::await<tl_buffer>(reading);
            } catch (const tl::error &error) {
                std::cout << error.what();
            }
        }""")
    flags = run("pkg-config", "--cflags", "--libs", "tensorlith", env=environment).split()
    run("c++", "-std=c++11", *STRICT, "main.cpp", *flags, cwd=tmp_path)
    printed = run("./a.out", cwd=tmp_path, env=environment)
    assert printed == "3 INVALID_ARGUMENT: The future gives a tl_value, not a tl_buffer"


def test_each_header_compiles_alone_as_c_and_as_cpp(prefix):
    headers = sorted(prefix.glob("include/tensorlith/*.h"))
    flags = [*STRICT, "-fsyntax-only", f"-I{prefix}/include"]
    run("cc", "-std=c11", *flags, "-xc", *headers)
    run("c++", "-std=c++11", *flags, "-xc++", *headers)
    run("c++", "-std=c++20", *flags, ROOT / "examples/example.cpp")
    everything = (prefix / "include/tensorlith/tensorlith.h").read_text()
    assert [h.name for h in headers if f'/{h.name}"' not in everything] == ["tensorlith.h"]


def test_the_library_exports_what_the_headers_declare(prefix, libraries):
    text = "".join(path.read_text() for path in prefix.glob("include/tensorlith/*.h"))
    declared = set(re.findall(r"^TL_API [^(]*?(\w+)\(", text, re.MULTILINE))
    shared = libraries / "libtensorlith.so"
    assert set(run("nm", "-D", "--defined-only", "-j", shared).split()) == declared
    assert re.search(r"SONAME +libtensorlith\.so\.\d+\n", run("objdump", "-p", shared))

    linked = run("nm", "-g", "--defined-only", "-j", libraries / "libtensorlith.a").split()
    assert [name for name in linked if not name.startswith("tl_") and name[-1] != ":"] == []


def oldest_python():
    """Python 3.11 where it is installed. `.ci/run` insists that it is."""
    asking = ["env", "PYENV_VERSION=3.11", "python3.11", "-c"]
    found = subprocess.run(
        [*asking, "import ensurepip, sys; print(sys.executable)"], stdout=subprocess.PIPE
    )
    assert found.returncode == 0 or not os.environ.get("TENSORLITH_OLDEST_PYTHON")
    return found.stdout.decode().strip() or sys.executable


def test_pip_install_gives_the_package_the_command_and_the_library(tmp_path):
    run(oldest_python(), "-m", "venv", tmp_path / "env")
    programs = tmp_path / "env/bin"
    python = [programs / "python", "-I"]
    # Optimising would take most of the time.
    run(programs / "pip", "install", ROOT, "--config-settings=cmake.build-type=None")
    assert "works" in run(*python, ROOT / "tests/installed/main_job.py", cwd=tmp_path)
    assert "slices match" in run(*python, ROOT / "examples/demo.py", "--small", cwd=tmp_path)
    (tmp_path / "readme").mkdir()
    path = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"}
    run(*python, "-c", program_of(ROOT / "README.md"), cwd=tmp_path / "readme", env=path)
    listing = "from importlib.metadata import *; print(*entry_points(group='xarray.backends'))"
    assert "tensorlith.xarray:Engine" in run(*python, "-c", listing)
    listing = listing.replace("xarray.backends", "zarr.codec_pipeline")
    assert "tensorlith.zarr:Pipeline" in run(*python, "-c", listing)

    asking = "import tensorlith as ts; print(ts.get_include(), ts.get_library_dir(), sep='\\n')"
    includes, libraries = run(*python, "-c", asking).splitlines()
    flags = [f"-I{includes}", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-ltensorlith"]
    run("cc", ROOT / "examples/example.c", *flags, cwd=tmp_path)
    assert "0 wrong" in run(tmp_path / "a.out", tmp_path / "c.zarr")


def test_a_build_that_lacks_libraries_says_how_to_install_them(tmp_path):
    hidden = [
        "-Dblosc_LIBRARY=",
        "-Dcurl_INCLUDE_DIR=",
        "-Dpng_LIBRARY=",
        "-DTENSORLITH_IMAGES=OFF",
    ]
    done = subprocess.run(["cmake", ROOT, *hidden], cwd=tmp_path, capture_output=True, text=True)
    message = " ".join(done.stderr.split())
    assert done.returncode == 1
    assert message.count("CMake Error") == 1
    assert "without the development files of blosc, libcurl." in message
    assert "conda create -n tensorlith -c conda-forge python=3.13 " in message
    if os.path.exists("/etc/debian_version"):
        assert "sudo apt-get install libblosc-dev libcurl4-openssl-dev Without root" in message
