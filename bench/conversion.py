"""Loading other programs' checkpoints from the page cache, beside those programs.

Each result owns its memory. PyTorch's files are left out unless it is installed. A ratio above 1
means tensorlith is faster.
"""

import argparse
import tempfile
from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import tensorlith
from harness import Contender, race, report

Tensors = Mapping[str, Any]


def compare(title: str, path: Path, peer: str, load: Callable[[], Tensors], rounds: int) -> None:
    expected = {name: np.array(tensor) for name, tensor in load().items()}

    def check(loaded: Tensors) -> None:
        assert all(np.array_equal(loaded[name], values) for name, values in expected.items())

    contenders = {
        "tensorlith": Contender(lambda: None, lambda _: tensorlith.load(path), check),
        peer: Contender(lambda: None, lambda _: load(), check),
    }
    report(title, race(contenders, rounds))


def compare_gguf(path: Path, kind: str, tensors: Tensors, rounds: int) -> None:
    quantized, random = gguf.GGMLQuantizationType[kind], np.random.default_rng(0)
    writer = gguf.GGUFWriter(path, "llama")
    for name, values in tensors.items():
        shape = gguf.quant_shape_to_byte_shape(values.shape, quantized)
        # Bytes in this range make scales that are normal numbers.
        writer.add_tensor(name, random.integers(8, 120, shape, "uint8"), raw_dtype=quantized)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    def load() -> Tensors:
        return {t.name: gguf.dequantize(t.data, quantized) for t in gguf.GGUFReader(path).tensors}

    compare(f"GGUF, {kind}", path, "gguf", load, rounds)


def compare_pytorch(folder: Path, tensors: Tensors, rounds: int) -> None:
    torch, dcp = import_module("torch"), import_module("torch.distributed.checkpoint")
    state = {name: torch.from_numpy(values) for name, values in tensors.items()}
    torch.save(state, folder / "a.pt")
    compare(".pt", folder / "a.pt", "torch", lambda: torch.load(folder / "a.pt"), rounds)
    dcp.save(state, checkpoint_id=folder / "dcp", no_dist=True)

    def load() -> Tensors:
        empty = {name: torch.empty_like(tensor) for name, tensor in state.items()}
        dcp.load(empty, checkpoint_id=folder / "dcp", no_dist=True)
        return empty

    compare("DCP", folder / "dcp", "torch", load, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="a tenth of the size, to try it out")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", type=Path, help="on the disk to measure")
    args = parser.parse_args()
    random = np.random.default_rng(0)
    tensors = {
        f"layers.{i}.weight": random.random((1024, 4096), "float32")
        for i in range(3 if args.small else 30)
    }
    with tempfile.TemporaryDirectory(dir=args.folder) as scratch:
        folder = Path(scratch)
        for kind in "Q8_0", "Q4_K", "Q6_K", "MXFP4":
            compare_gguf(folder / "a.gguf", kind, tensors, args.rounds)
        np.savez(path := folder / "a.npz", allow_pickle=False, **tensors)
        compare(".npz", path, "numpy", lambda: dict(np.load(path)), args.rounds)
        if find_spec("torch"):
            compare_pytorch(folder, tensors, args.rounds)


if __name__ == "__main__":
    main()
