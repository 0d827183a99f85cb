"""An epoch of shuffled rows of compressed Zarr, as PyTorch tensors: `Loader` beside its peers.

TensorStore reads each batch with one index array in a DataLoader's workers, which shuffles fully,
and so decodes a chunk for nearly each row. It is timed on a part of the epoch, with its workers
running, and scaled up. annbatch shuffles as `Loader` does, over as many bytes, with zarr-python's
fused pipeline and with that of zarrs. The files are in the page cache. A ratio above 1 means that
`Loader` is faster.
"""

import argparse
import os
import tempfile
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import annbatch
import numpy as np
import tensorlith as ts
import tensorstore
import torch
import zarr
from harness import Contender, race, report
from torch.utils.data import DataLoader, Dataset, RandomSampler

BATCH = 256
BUFFER = 128 << 20
CODECS = {
    "zstd": zarr.codecs.ZstdCodec(level=3),
    "blosc-lz4": zarr.codecs.BloscCodec(cname="lz4", clevel=3, shuffle="shuffle"),
}
PIPELINES = {
    "annbatch, fused": "zarr.core.codec_pipeline.FusedCodecPipeline",
    "annbatch, zarrs": "zarrs.ZarrsCodecPipeline",
}


class Rows(Dataset):
    def __init__(self, path: Path) -> None:
        self.spec = {"driver": "zarr3", "kvstore": f"{path.as_uri()}/"}
        self.array: Any = None

    def __getitems__(self, rows: list[int]) -> np.ndarray:
        if self.array is None:
            self.array = tensorstore.open(self.spec).result()
        return self.array[rows].read().result()


def consume(batches: Iterable[torch.Tensor]) -> np.ndarray:
    """The first column has each row's number."""
    return np.concatenate([batch.numpy()[:, 0].copy() for batch in batches])


def compare(path: Path, codec: str, values: np.ndarray, chunk: int, rounds: int) -> None:
    count, width = values.shape
    layout = {"chunks": (chunk, width), "shards": (count // 4, width)}
    zarr.create_array(path, data=values, compressors=CODECS[codec], **layout)

    def check(rows: np.ndarray, expected: int = count) -> None:
        if not len(rows) == len(np.unique(rows)) == expected or (np.diff(rows) == 1).mean() > 0.1:
            raise SystemExit("the rows are not a shuffled epoch")

    ours = ts.Loader(ts.open(path).result(), BATCH, buffer_size=BUFFER, framework="torch")
    contenders = {"Loader": Contender(lambda: ours, consume, check)}
    for name, pipeline in PIPELINES.items():
        with zarr.config.set({"codec_pipeline.path": pipeline}):
            peer = annbatch.Loader(
                batch_size=BATCH,
                chunk_size=chunk,
                preload_nchunks=BUFFER // values[:chunk].nbytes,
                shuffle=True,
                preload_to_gpu=False,
                to="torch",
            ).add_dataset(zarr.open_array(path))
        contenders[name] = Contender(lambda p=peer: (b["X"] for b in p), consume, check)
    part = min(count, 8 * BATCH)
    workers = DataLoader(
        Rows(path),
        BATCH,
        sampler=RandomSampler(range(count), num_samples=part),
        collate_fn=torch.from_numpy,
        num_workers=len(os.sched_getaffinity(0)),
        multiprocessing_context="spawn",
        persistent_workers=True,
    )
    contenders["TensorStore"] = Contender(lambda: workers, consume, lambda rows: check(rows, part))
    times = race(contenders, rounds)
    times["TensorStore"] = [seconds * count / part for seconds in times["TensorStore"]]
    report(f"{codec}, {chunk} rows a chunk", times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    shape = (4096, 256) if args.small else (131072, 1024)
    values = np.random.default_rng(0).poisson(0.5, shape).astype("f4")
    values[:, 0] = np.arange(len(values))
    for codec in CODECS:
        for chunk in 32, 256:
            with tempfile.TemporaryDirectory() as scratch:
                compare(Path(scratch).resolve() / "rows.zarr", codec, values, chunk, args.rounds)


if __name__ == "__main__":
    main()
