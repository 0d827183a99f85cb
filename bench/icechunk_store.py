"""Commits to and reads from a local Icechunk repository, beside zarr-python on Icechunk.

Both read the same repository, which Icechunk has written. Icechunk never syncs, so neither do we
unless --sync is given.
"""

import argparse
import shutil
import tempfile
from pathlib import Path
from typing import Any

import icechunk
import numpy as np
import tensorlith as ts
import zarr
from harness import Contender, race, report


def storage(folder: Path) -> Any:
    return icechunk.local_filesystem_storage(str(folder))


def their_array(folder: Path) -> Any:
    access = {f"{folder.as_uri()}/files/": icechunk.credentials.LocalFileSystemAccess}
    repository = icechunk.Repository.open(storage(folder), authorize_virtual_chunk_access=access)
    return zarr.open_array(repository.readonly_session("main").store, path="a", mode="r")


def race_reads(title: str, folder: Path, index: Any, expected: Any, rounds: int) -> None:
    """Each round opens the repository anew."""

    def check(values: Any) -> None:
        assert np.array_equal(values, expected)

    def ours(_: None) -> Any:
        return ts.open(f"{folder}|icechunk:a|zarr3").result()[index].read().result()

    contenders = {
        "tensorlith": Contender(lambda: None, ours, check),
        "icechunk": Contender(lambda: None, lambda _: their_array(folder)[index], check),
    }
    report(title, race(contenders, rounds))


def race_chunks(
    folder: Path, count: int, side: int, compressed: bool, args: argparse.Namespace
) -> None:
    """`count` square chunks of float32, plain or with zarr-python's default of zstd."""
    values = np.random.default_rng(0).standard_normal((count, side, side), "float32").round(2)
    title = f"{count:,} x {side * side // 256} KiB{', zstd' if compressed else ''}"
    context = ts.Context({"file_io_sync": args.sync})

    def empty(name: str) -> Path:
        shutil.rmtree(folder / name, ignore_errors=True)
        repository = icechunk.Repository.create(storage(folder / name))
        with repository.transaction("main", message="Empty") as store:
            zarr.create_array(
                store,
                name="a",
                shape=values.shape,
                chunks=(1, side, side),
                dtype="f4",
                compressors="auto" if compressed else None,
            )
        return folder / name

    def ours(path: Path) -> Path:
        ts.open(f"{path}|icechunk:a|zarr3", context=context).result().write(values).result()
        return path

    def theirs(path: Path) -> Path:
        with icechunk.Repository.open(storage(path)).transaction("main", message="Full") as store:
            zarr.open_array(store, path="a")[...] = values
        return path

    def check(path: Path) -> None:
        assert np.array_equal(their_array(path)[...], values)

    contenders = {
        "tensorlith": Contender(lambda: empty("ours"), ours, check),
        "icechunk": Contender(lambda: empty("theirs"), theirs, check),
    }
    report(f"commit {title}", race(contenders, args.rounds))
    race_reads(f"read {title}", folder / "theirs", ..., values, args.rounds)


def race_first_chunk(folder: Path, count: int, rounds: int) -> None:
    """One manifest of virtual references, to a thousand files in the repository's folder."""
    files, size = folder / "files", 64
    config = icechunk.RepositoryConfig.default()
    store = icechunk.local_filesystem_store(str(files))
    config.set_virtual_chunk_container(icechunk.VirtualChunkContainer(f"{files.as_uri()}/", store))
    repository = icechunk.Repository.create(storage(folder), config)
    files.mkdir()
    (files / "0.bin").write_bytes(bytes(range(size)))
    per_file = max(count // 1000, 1)
    with repository.transaction("main", message="References") as session:
        zarr.create_array(
            session, name="a", shape=(count, size), chunks=(1, size), dtype="u1", compressors=None
        )
        locations = [f"{files.as_uri()}/{i // per_file}.bin" for i in range(count)]
        offsets = np.arange(count, dtype="u8") % per_file * size
        session.set_virtual_refs_arr(
            "a", (count, 1), locations, offsets, np.full(count, size, "u8")
        )
    race_reads(f"first of {count:,} chunks", folder, 0, np.arange(size), rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", type=int, default=10_000, help="chunks of 4 KiB")
    parser.add_argument("--large", type=int, default=256, help="chunks of 4 MiB")
    parser.add_argument("--references", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--sync", action="store_true", help="make our commits durable")
    parser.add_argument("--folder", help="where to work; by default the temporary folder")
    args = parser.parse_args()
    icechunk.set_logs_filter("error")
    with tempfile.TemporaryDirectory(dir=args.folder) as name:
        folder = Path(name).resolve()
        race_chunks(folder, args.small, 32, True, args)
        for compressed in False, True:
            race_chunks(folder, args.large, 1024, compressed, args)
        race_first_chunk(folder / "virtual", args.references, args.rounds)


if __name__ == "__main__":
    main()
