"""Saves and loads a training state, beside PyTorch's distributed checkpoint (DCP) and Orbax.

The state has the weights of a decoder and Adam's two moments. Every save goes to a new path, and is
timed until its files are on the disk. Loads find them in the page cache. With several ranks the
tensors are DTensors, split by rows, and each time is that of the slowest rank.
"""

import argparse
import itertools
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorlith as ts
from harness import Contender, race, report

Save = Callable[[Any], Any]


def make_state(layers: int, width: int) -> dict[str, dict[str, Any]]:
    shapes: dict[str, tuple[int, ...]] = {"embedding": (8191, width)}
    for layer in range(layers):
        sides = {"qkv": (3, 1), "out": (1, 1), "up": (4, 1), "down": (1, 4)}
        shapes |= {f"l{layer}_{name}": (a * width, b * width) for name, (a, b) in sides.items()}
        shapes |= {f"l{layer}_norm{i}": (width,) for i in range(2)}
    random = np.random.default_rng(0)
    return {
        part: {name: random.random(shape, np.float32) for name, shape in shapes.items()}
        for part in ("model", "mean", "variance")
    }


def mapped(function: Callable[[Any], Any], state: Any) -> Any:
    return {part: {n: function(t) for n, t in tensors.items()} for part, tensors in state.items()}


def compare(
    title: str,
    folder: Path,
    rounds: int,
    savers: dict[str, tuple[Save, Save, Callable[[Any, Any], Any]]],
    blank: Callable[[], Any],
    check: Callable[[Any], None],
    barrier: Callable[[], Any] = lambda: None,
    is_first: bool = True,
) -> None:
    """A saver is save(path), start(path), which returns how to wait, and load(path, out)."""
    numbers = itertools.count()
    pending: list[Callable[[], Any]] = []
    paths: dict[str, Path] = {}

    def fresh(name: str) -> Path:
        while pending:
            pending.pop()()
        barrier()
        if is_first and name in paths:
            shutil.rmtree(paths[name])
        paths[name] = folder / f"{title.split()[0]}-{next(numbers)}"
        os.sync()
        barrier()
        return paths[name]

    def contenders(name: str) -> tuple[Contender, Contender, Contender]:
        save, start, load = savers[name]
        return (
            Contender(
                lambda: fresh(name),
                lambda path: (save(path), os.sync(), barrier()),
                lambda _: check(load(paths[name], blank())),
            ),
            Contender(
                lambda: (blank(), barrier())[0],
                lambda out: (load(paths[name], out), barrier())[0],
                check,
            ),
            Contender(
                lambda: fresh(name),
                lambda path: (pending.append(start(path)), barrier()),
                lambda _: (pending.pop()(), check(load(paths[name], blank())))[1],
            ),
        )

    for at, what in enumerate(["save", "load", "stall"]):
        times = race({name: contenders(name)[at] for name in savers}, rounds)
        if is_first:
            report(f"{title}: {what}", times)


def beside_dcp(rank: int, size: int, folder: Path, options: argparse.Namespace) -> None:
    import torch
    import torch.distributed as dist
    import torch.distributed.checkpoint as dcp
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import Shard, distribute_tensor

    warnings.simplefilter("ignore")
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{folder}/meeting{size}", rank=rank, world_size=size)
    mesh, own = init_device_mesh("cpu", (size,)), dist.new_group(backend="gloo")
    state = mapped(torch.from_numpy, make_state(options.layers, options.width))
    state = mapped(lambda t: distribute_tensor(t, mesh, [Shard(0)]), state)

    def check(loaded: Any) -> None:
        found, expected = (mapped(lambda t: t.to_local(), tree) for tree in (loaded, state))
        assert all(torch.equal(found[p][n], t) for p in state for n, t in expected[p].items())

    savers: Any = {
        "tensorlith": (
            lambda path: ts.save(state, path),
            lambda path: ts.save_async(state, path).result,
            lambda path, out: ts.load(path, out=out),
        ),
        "DCP": (
            lambda path: dcp.save(state, checkpoint_id=path),
            lambda path: dcp.async_save(state, checkpoint_id=path, process_group=own).result,
            lambda path, out: (dcp.load(out, checkpoint_id=path), out)[1],
        ),
    }
    title = f"{size} rank{'s' * (size > 1)}"

    def blank() -> Any:
        return mapped(torch.zeros_like, state)

    compare(title, folder, options.rounds, savers, blank, check, dist.barrier, rank == 0)
    dist.destroy_process_group()


def beside_orbax(folder: Path, options: argparse.Namespace) -> None:
    import jax
    import orbax.checkpoint as ocp

    state = mapped(jax.device_put, make_state(options.layers, options.width))
    like = mapped(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=a.sharding), state)
    orbax = ocp.StandardCheckpointer()

    def start(path: Path) -> Any:
        orbax.save(path, state)
        return orbax.wait_until_finished

    def check(loaded: Any) -> None:
        assert jax.tree.all(jax.tree.map(np.array_equal, loaded, state))

    savers: Any = {
        "tensorlith": (
            lambda path: ts.save(state, path),
            lambda path: ts.save_async(state, path).result,
            lambda path, out: jax.block_until_ready(ts.load(path, out=out)),
        ),
        "Orbax": (
            lambda path: start(path)(),
            start,
            lambda path, out: jax.block_until_ready(orbax.restore(path, out)),
        ),
    }
    compare("JAX", folder, options.rounds, savers, lambda: like, check)


def small_tensors(folder: Path, options: argparse.Namespace) -> None:
    tree = {f"w{i}": np.full(64 + i % 500, i, "f4") for i in range(3000)}
    numbers = itertools.count()

    def contender(ending: str) -> Contender:
        def fresh() -> Path:
            os.sync()
            return folder / f"small-{next(numbers)}{ending}"

        def check(path: Path) -> None:
            assert all(np.array_equal(tree[name], t) for name, t in ts.load(path).items())

        return Contender(fresh, lambda path: (ts.save(tree, path), path)[1], check)

    both = {"Zarr": contender(""), "safetensors": contender(".safetensors")}
    report("3,000 small tensors: save", race(both, options.rounds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="dcp, orbax or small; by default all")
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--width", type=int, default=1024)
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", help="where to save; by default a temporary folder")
    options = parser.parse_args()
    parts = options.parts or ["dcp", "orbax", "small"]
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name).absolute()
        for size in options.ranks if "dcp" in parts else ():
            import torch.multiprocessing

            torch.multiprocessing.spawn(beside_dcp, (size, folder, options), size)
        if "orbax" in parts:
            beside_orbax(folder, options)
        if "small" in parts:
            small_tensors(folder, options)


if __name__ == "__main__":
    main()
