"""Mixed work on several threads, for so many seconds. The process must not grow meanwhile.

Every result is checked. Resident memory is compared between the second and the last quarter of the
run. What is left of it without malloc's free lists is shown too, to tell a leak from fragmentation.
"""

import contextlib
import ctypes
import itertools
import multiprocessing
import os
import shutil
import statistics
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tensorlith as tl
from mocks import Reply, Server, ranged
from services import stay_on_this_machine

SHAPE = (48, 96, 96, 1)
SHARDS = tl.ChunkLayout(read_chunk_shape=[8, 32, 32, 1], write_chunk_shape=[16, 64, 64, 1])
CHUNKS = tl.ChunkLayout(chunk_shape=[16, 32, 32, 1])
KINDS = {
    "|zarr3": SHARDS,
    "|zarr2": CHUNKS,
    "|n5": CHUNKS,
    "|neuroglancer-precomputed": SHARDS,
    "|ocdbt:|zarr3": CHUNKS,
}
GROWTH = 8 << 20


class Worker:
    """Keeps one array, and a model of it."""

    def __init__(self, folder, web, kind, seed):
        self.folder, self.web, self.kind = folder, f"{web}/{folder.name}", kind
        self.url, self.random = f"{folder}/a{kind}", np.random.default_rng(seed)
        self.context = tl.Context(
            {"file_io_sync": False, "cache_pool": {"total_bytes_limit": 1 << 20}}
        )
        self.model = np.zeros(SHAPE, "uint16")
        options = {"dtype": "uint16", "shape": SHAPE, "chunk_layout": KINDS[kind]}
        self.array = tl.create(self.url, context=self.context, **options).result()

    def region(self):
        return tuple(slice(a, b + 1) for a, b in np.sort(self.random.integers(0, SHAPE, (2, 4)).T))

    def change(self):
        region = self.region()
        self.model[region] = self.random.integers(1, 9, self.model[region].shape)
        return region

    def write(self):
        region = self.change()
        self.array[region] = self.model[region]

    def commit(self):
        with tl.Transaction(atomic=True, repeatable_read=True) as transaction:
            for region in (self.change(), self.change()):
                self.array.with_transaction(transaction)[region] = self.model[region]

    def abort(self):
        transaction = tl.Transaction()
        self.array.with_transaction(transaction)[self.region()] = 99
        transaction.abort()

    def read(self):
        region = self.region()
        assert (self.array[region].read().result() == self.model[region]).all()

    def reopen(self):
        place = self.web if self.random.random() < 0.5 else self.folder
        region = self.region()
        view = tl.open(f"{place}/a{self.kind}").result()[region].astype("float32")
        assert (view.read().result() == self.model[region]).all()

    def cancel(self):
        tl.downsample(self.array, [2, 2, 2, 1], "mode").read().cancel()

    def fail(self):
        for spec in (f"{self.folder}/none", {"driver": "zarr4"}, f"{self.web}/none|zarr3"):
            with contextlib.suppress(ValueError):
                tl.open(spec).result()
                raise AssertionError(spec)

    def convert(self):
        target = self.folder / self.random.choice(["b.zarr", "b.n5", "b.zip", "b.npy"])
        tl.copy(self.array, target, overwrite=True, context=self.context)
        assert tl.diff(self.array, target)["equal"] and tl.verify(target)["ok"]

    def checkpoint(self):
        target = self.folder / self.random.choice(["saved", "saved.safetensors"])
        tl.save({"model": self.model}, target, context=self.context)
        assert (tl.load(target)["model"] == self.model).all()

    def collect(self):
        """OCDBT would keep every version."""
        if "ocdbt" in self.kind:
            tl.ocdbt.gc(self.folder / "a", keep=1, grace=5, check_parents=False)

    def run(self, until):
        common = [self.write, self.commit, self.abort, self.read, self.reopen]
        steps = [*common * 4, self.cancel, self.fail, self.convert, self.checkpoint, self.collect]
        for count in itertools.count():
            if time.monotonic() > until:
                return count
            steps[self.random.integers(len(steps))]()


class HeapInfo(ctypes.Structure):
    """glibc's mallinfo2."""

    _fields_ = (
        ("others", ctypes.c_size_t * 8),
        ("free", ctypes.c_size_t),
        ("top", ctypes.c_size_t),
    )


def free_in_heaps():
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = HeapInfo
    return mallinfo().free


def measure():
    with open("/proc/self/smaps_rollup") as file:
        sizes = {line.split()[0]: int(line.split()[1]) << 10 for line in list(file)[1:]}
    counts = [len(os.listdir(f"/proc/self/{name}")) for name in ("fd", "task")]
    return sizes["Anonymous:"], *counts, sizes["Anonymous:"] - free_in_heaps()


def serve(root, urls):
    def respond(request):
        server.log.clear()
        path = root / request.path.lstrip("/")
        return ranged(request, path.read_bytes()) if path.is_file() else Reply(404)

    with Server(respond) as server:
        urls.put(server.url)
        multiprocessing.parent_process().join()


@contextlib.contextmanager
def serving(root):
    """From another process, so that the server's threads, sockets and memory are not measured."""
    urls = multiprocessing.Queue()
    process = multiprocessing.Process(target=serve, args=[root, urls])
    process.start()
    try:
        yield urls.get(timeout=60)
    finally:
        process.kill()
        process.join()


def soak(seconds, root):
    until, samples = time.monotonic() + seconds, []
    with serving(root) as web, ThreadPoolExecutor(len(KINDS)) as pool:
        workers = [Worker(root / str(n), web, kind, n) for n, kind in enumerate(KINDS)]
        running = [pool.submit(worker.run, until) for worker in workers]
        while not any(future.done() for future in running):
            samples.append(measure())
            time.sleep(seconds / 400)
        print(f"{sum(future.result() for future in running):,} operations")
    size = len(samples) // 4
    quarters = [
        [*map(statistics.median, zip(*samples[n * size :][:size], strict=True))] for n in range(4)
    ]
    for n, (resident, descriptors, threads, used) in enumerate(quarters, 1):
        print(
            f"Quarter {n}: {resident / 2**20:.1f} MiB resident, {used / 2**20:.1f} MiB in use,"
            f" {descriptors:.0f} descriptors, {threads:.0f} threads"
        )
    growth = [last - second for second, last in zip(quarters[1], quarters[3], strict=True)]
    return growth[0] <= GROWTH and max(growth[1:3]) <= 8


if __name__ == "__main__":
    stay_on_this_machine()
    warnings.simplefilter("ignore", tl.ConversionWarning)
    folder = Path(tempfile.mkdtemp())
    try:
        sys.exit(0 if soak(float(sys.argv[1]) if sys.argv[1:] else 600, folder) else "It grew.")
    finally:
        shutil.rmtree(folder)
