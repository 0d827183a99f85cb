"""Files from the `gguf` package."""

import sys
from pathlib import Path

from . import bundle, files_in, ramp

sys.path.append(str(Path(__file__).parents[2] / "python"))
from weight_files import random_blocks, write_gguf


def describe_model(writer):
    writer.add_custom_alignment(8)
    writer.add_array("tokens", ["a", "é"])
    writer.add_array("nested", [[1.5], [2.5]])


def seeds(folder):
    for kinds in ["Q4_0", "Q5_1", "MXFP4"], ["Q2_K", "Q3_K"], ["Q5_K", "Q6_K", "IQ4_XS"]:
        tensors = {kind: random_blocks(kind, (1, 256)) for kind in kinds}
        path = write_gguf(folder / "a", tensors | {"w": ramp(2, 3, dtype="f2")}, describe_model)
        yield bundle({"m.gguf": path.read_bytes()})
    (folder / "split").mkdir()
    tensors = {name: ramp(2, dtype="i4") for name in "ab"}
    write_gguf(folder / "split/m.gguf", tensors, split_max_tensors=1)
    yield bundle(files_in(folder / "split"))
