"""A stand-in for a GPU: its driver, and tensors in its memory."""

import os
import subprocess
from pathlib import Path

import numpy as np
from support import run_python


def flipped(array):
    return (
        (~np.array(array, order="C").reshape(-1).view("u1")).view(array.dtype).reshape(array.shape)
    )


class OnGpu:
    """A DLPack tensor, as CuPy's are."""

    def __init__(self, values, ordinal=0):
        self.memory, self.ordinal = flipped(values), ordinal

    shape = property(lambda self: self.memory.shape)
    dtype = property(lambda self: self.memory.dtype)

    def __dlpack_device__(self):
        return 2, self.ordinal

    def __dlpack__(self, *, stream, max_version):
        assert stream == 1
        return self.memory.__dlpack__(max_version=max_version)

    def view(self, change):
        other = OnGpu(np.zeros(0), self.ordinal)
        other.memory = change(self.memory)
        return other

    def get(self):
        return flipped(self.memory)


def run_with_driver(function, folder):
    """Calls `function(folder)` in a process that finds the stand-in as NVIDIA's driver."""
    here = Path(__file__).parent
    library = ["-O1", "-shared", "-fPIC", "-o", folder / "libcuda.so.1"]
    subprocess.run(["cc", here / "stand_in_cuda.c", *library], check=True)
    paths = {"LD_LIBRARY_PATH": folder, "PYTHONPATH": here}
    paths = {k: os.pathsep.join([str(v), *filter(None, [os.getenv(k)])]) for k, v in paths.items()}
    source = "import runpy, sys; runpy.run_path(sys.argv[1])[sys.argv[2]](sys.argv[3])"
    names = function.__code__.co_filename, function.__name__
    done = run_python(source, *names, folder, env=os.environ | paths)
    assert done.returncode == 0, done.stderr
