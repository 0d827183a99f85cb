"""Feeds PyTorch with random crops of a volume, read by forked workers.

Usage: python data_loader.py [ARRAY]. Without an array it makes a small one.
"""

import sys
import tempfile

import numpy as np
import tensorlith as ts
import torch
from torch.utils.data import DataLoader, Dataset


class Crops(Dataset):
    """Item `i` is always the same crop, whichever worker reads it."""

    def __init__(self, volume: ts.TensorStore, side: int, count: int, seed: int = 0) -> None:
        self.volume, self.side = volume.translate_to[0], side
        room = np.subtract(volume.shape, side) + 1
        self.corners = np.random.default_rng(seed).integers(0, room, (count, volume.rank))

    def __len__(self) -> int:
        return len(self.corners)

    def view(self, index: int) -> ts.TensorStore:
        return self.volume[tuple(slice(at, at + self.side) for at in self.corners[index].tolist())]

    def __getitems__(self, indices: list[int]) -> np.ndarray:
        """The loader asks for a whole batch, which is read in one call."""
        return ts.read_many(map(self.view, indices)).result()


def make_volume(path: str) -> ts.TensorStore:
    layout = ts.ChunkLayout(chunk_shape=[32, 32, 32])
    volume = ts.create(path, dtype="uint8", shape=[96, 96, 96], chunk_layout=layout).result()
    volume[...] = np.random.default_rng(0).integers(0, 256, volume.shape, "uint8")
    return volume


def train(volume: ts.TensorStore) -> None:
    # The array was opened in this process. The workers inherit it, and start their own threads.
    crops = Crops(volume, side=16, count=256)
    loader = DataLoader(
        crops,
        batch_size=32,
        shuffle=True,
        num_workers=2,
        multiprocessing_context="fork",
        collate_fn=torch.from_numpy,
    )
    for epoch in range(2):
        total = sum(batch.double().mean().item() * len(batch) for batch in loader)
        print(f"epoch {epoch}: {len(loader)} batches, mean {total / len(crops):.6f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        given = sys.argv[1:]
        train(ts.open(given[0], read=True).result() if given else make_volume(f"{folder}/a.zarr"))
