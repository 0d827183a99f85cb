"""Checks that no symbol is bound between an installed wheel and h5py, GDAL or PyTorch.

Each is loaded with RTLD_GLOBAL, in both orders, and glibc reports every binding. Then the same is
tried on a copy without the symbols' prefix, as auditwheel alone would leave it, which must fail.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

PREFIX = "tensorlith_"
SYSTEM = re.compile(r"(lib(c|m|dl|rt|pthread|resolv|gcc_s)\.so|ld-linux|(lib)?python)")
BINDING = re.compile(r"binding file (\S+) \[\d+\] to (\S+) \[\d+\]: \w+ symbol `([^']*)'")

START = "import ctypes, glob, os, sys; sys.setdlopenflags(os.RTLD_GLOBAL | os.RTLD_NOW)"
OURS = """
import tensorlith as ts
for library in glob.glob(ts.get_library_dir() + "/*.so*"):
    ctypes.CDLL(library, os.RTLD_GLOBAL)
"""
THEIRS = "import h5py, torch; from osgeo import gdal"
WORK = """
values = torch.arange(4096, dtype=torch.int16).reshape(64, 64).numpy()
ts.create("a.zarr", dtype="int16", shape=values.shape).result().write(values).result()
gdal.UseExceptions()
ts.show("a.zarr", "a.png")
picture = ts.open("a.png").result().read().result().squeeze()
assert (gdal.Open("a.png").ReadAsArray() == picture).all()
with h5py.File("a.h5", "w") as file:
    stored = file.create_dataset("a", data=ts.open("a.zarr").result(), compression="gzip")
    assert (stored[...] == values).all()
"""


def crossings(package: Path, *steps: str) -> set[str]:
    found, inside = set(), 0
    with tempfile.TemporaryDirectory() as folder:
        debug = {"LD_DEBUG": "bindings", "LD_BIND_NOW": "1", "LD_DEBUG_OUTPUT": f"{folder}/log"}
        environment = os.environ | debug | {"PYTHONPATH": str(package.parent)}
        program = "\n".join([START, *steps])
        done = subprocess.run([sys.executable, "-c", program], cwd=folder, env=environment)
        for log in Path(folder).glob("log.*"):
            for *files, symbol in BINDING.findall(log.read_text()):
                user, provider = (file.startswith(f"{package}/") for file in files)
                inside += user and provider
                if user != provider and (provider or not SYSTEM.match(Path(files[1]).name)):
                    found.add(symbol)
    assert found or done.returncode == 0  # Where symbols cross, the process may well crash.
    assert inside, "glibc reported nothing about the wheel"
    return found


def copy_without_prefix(package: Path, copy: Path) -> None:
    shutil.copytree(package, copy)
    renames = copy / "renames"
    for library in copy.glob("lib/*.so*"):
        names = subprocess.check_output(
            ["nm", "-Dj", "--without-symbol-versions", library], text=True
        )
        renames.write_text("".join(f"{n} {n.removeprefix(PREFIX)}\n" for n in set(names.split())))
        subprocess.run(["patchelf", "--rename-dynamic-symbols", renames, library], check=True)


def main() -> None:
    package = Path(find_spec("tensorlith").origin).parent
    with tempfile.TemporaryDirectory() as folder:
        control = Path(folder) / "tensorlith"
        copy_without_prefix(package, control)
        for name, order in ("first", (OURS, THEIRS)), ("last", (THEIRS, OURS)):
            crossed = crossings(package, *order, WORK)
            assert not crossed, sorted(crossed)
            otherwise = len(crossings(control, *order))
            assert otherwise, "This check cannot see a clash"
            print(f"Loaded {name}, no symbol crosses. Without the prefix {otherwise} would.")


if __name__ == "__main__":
    main()
