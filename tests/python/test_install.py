"""The examples run, and both ways of installing work from outside the checkout."""

import os
import re
import subprocess
import sys

from support import ROOT


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_python_examples(tmp_path):
    assert "slices match" in run(sys.executable, ROOT / "examples/demo.py", "--small", cwd=tmp_path)
    assert "(10, 500)" in run(sys.executable, ROOT / "examples/example.py", tmp_path / "a.zarr")


def test_the_python_code_in_the_docs(tmp_path):
    """Blocks marked `py` are fragments that need files or servers, and are not run."""
    blocks = 0
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        code = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
        (tmp_path / page.stem).mkdir()
        run(sys.executable, "-c", "\n".join(code), cwd=tmp_path / page.stem)
        blocks += len(code)
    assert blocks


def test_c_programs_build_against_the_installed_library(tmp_path):
    prefix, example = tmp_path / "prefix", ROOT / "examples/example.c"
    run("cmake", "--install", ROOT / "build/release", "--prefix", prefix)
    libraries = next(prefix.rglob("libtensorlith.a")).parent
    environment = os.environ | {
        "PKG_CONFIG_PATH": f"{libraries}/pkgconfig",
        "LD_LIBRARY_PATH": str(libraries),
    }
    flags = run("pkg-config", "--cflags", "--libs", "tensorlith", env=environment).split()
    run("cc", "-std=c11", example, *flags, "-o", tmp_path / "by_pkg_config")
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.22)
        project(user C)
        find_package(tensorlith REQUIRED)
        add_executable(shared {example})
        target_link_libraries(shared tensorlith::tensorlith)
        add_executable(static {example})
        target_link_libraries(static tensorlith::static)
    """)
    run(
        "cmake",
        "-S",
        tmp_path,
        "-B",
        tmp_path / "b",
        "-G",
        "Ninja",
        f"-DCMAKE_PREFIX_PATH={prefix}",
    )
    run("cmake", "--build", tmp_path / "b")
    for program in "by_pkg_config", "b/shared", "b/static":
        run(tmp_path / program, tmp_path / f"{program}.zarr", env=environment)
        assert "zarr3" in run(prefix / "bin/tensorlith", "info", tmp_path / f"{program}.zarr")
    exported = run(
        "nm", "-D", "--defined-only", "--format=just-symbols", libraries / "libtensorlith.so"
    )
    assert [name for name in exported.split() if not name.startswith("tl_")] == []


def test_pip_install_gives_the_package_and_the_command(tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "env")
    programs = tmp_path / "env/bin"
    run(programs / "pip", "install", ROOT)
    run(programs / "python", ROOT / "examples/example.py", "a.zarr", cwd=tmp_path)
    assert "shards" in run(programs / "tensorlith", "info", "a.zarr", cwd=tmp_path)
    listing = "from importlib.metadata import *; print(*entry_points(group='xarray.backends'))"
    assert "tensorlith.xarray:Engine" in run(programs / "python", "-I", "-c", listing)
