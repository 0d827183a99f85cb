"""Loads, saves and slices real models, beside the safetensors library, and prints Markdown tables.

A model is a .safetensors file, or a name on the Hugging Face Hub, which needs huggingface_hub.
The library is timed through its NumPy and its PyTorch interface, or into PyTorch with each of its
backends, and the faster one counts. Unless a row says that it is cold, reads find the files in the
page cache. Every save is synced, folder included, to a new path.
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
import safetensors
import safetensors.numpy
import safetensors.torch
import tensorlith as ts
import torch
from harness import Contender, race
from samples import evict

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/python"))
from mocks import Reply, Server

MODELS = ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
LIBRARY = "safetensors library"
INTERFACES = {"NumPy": safetensors.numpy, "PyTorch": safetensors.torch}
BACKENDS = ["mmap", "pread"]
FORMATS = {
    "safetensors": ("model.safetensors", {}),
    "Zarr": ("plain.zarr", {}),
    "Zarr, compressed": ("compressed.zarr", {"compress": True}),
}


def fetch(model):
    if Path(model).exists():
        return Path(model)
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(model, "model.safetensors"))


def bytes_of(tensor):
    flat = tensor.reshape(-1)
    return flat.view(torch.uint8).numpy() if torch.is_tensor(flat) else flat.view("u1")


def same(found, expected):
    assert str(found.dtype).removeprefix("torch.") == str(expected.dtype)
    assert found.shape == expected.shape
    assert np.array_equal(bytes_of(found), bytes_of(expected))


def all_same(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        same(found[name], expected[name])


def touched(tensors):
    """PyTorch's tensors map the file, and are not read until they are used."""
    for tensor in tensors.values():
        bytes_of(tensor)[::4096].sum()
    return tensors


def drop_spare_memory():
    """tensorlith empties its result cache for a result that is too large for it."""
    ts.array(np.zeros(80 << 20, "u1")).read().result()


def loads(folder, tensors, cold):
    def prepare():
        drop_spare_memory()
        if cold:
            evict(folder)

    def loader(load, name):
        return Contender(
            prepare,
            lambda _: touched(load(folder / name)),
            lambda found: all_same(found, tensors),
        )

    ours = {title: loader(ts.load, name) for title, (name, _) in FORMATS.items()}
    theirs = {
        title: loader(each.load_file, "model.safetensors") for title, each in INTERFACES.items()
    }
    return theirs | ours


def model_for(path):
    """A module with the file's tensors as its parameters, whose memory has been touched."""
    model = torch.nn.Module()
    for name, tensor in safetensors.torch.load_file(path).items():
        *above, last = name.split(".")
        module = model
        for key in above:
            if key not in module._modules:
                module.add_module(key, torch.nn.Module())
            module = module._modules[key]
        module.register_parameter(last, torch.nn.Parameter(torch.ones_like(tensor), False))
    return model


def beside_torch(folder, tensors, cold):
    """For each task, ours, and `safetensors.torch` with each of its backends, on the same file."""
    path = folder / "model.safetensors"
    model = model_for(path)

    def prepare():
        for tensor in model.state_dict().values():
            tensor.zero_()
        drop_spare_memory()
        if cold:
            evict(folder)

    def filler(fill):
        return Contender(prepare, lambda _: fill(), lambda _: all_same(model.state_dict(), tensors))

    def loader(load):
        return Contender(prepare, lambda _: touched(load()), lambda found: all_same(found, tensors))

    def read(backend):
        return safetensors.torch.load_file(path, backend=backend)

    fillers = {b: filler(lambda b=b: model.load_state_dict(read(b))) for b in BACKENDS}
    loaders = {b: loader(lambda b=b: read(b)) for b in BACKENDS}
    return {
        "Fill a model": (filler(lambda: ts.load(path, out=model.state_dict())), fillers),
        "Load, and read every page": (loader(lambda: ts.load(path, framework="torch")), loaders),
        "The same with `copy=False`": (
            loader(lambda: ts.load(path, framework="torch", copy=False)),
            loaders,
        ),
    }


def torch_rows(folder, tensors, rounds):
    row("Into PyTorch", ["`safetensors.torch`", "Ours"], heading=True)
    for cold in False, True:
        for title, (ours, theirs) in beside_torch(folder, tensors, cold).items():
            timed_row(title + ", cold" * cold, theirs | {"ours": ours}, rounds, theirs)


def save_with_library(_, path, interface, tensors):
    interface.save_file(tensors, path)
    for synced in (path, path.parent):
        descriptor = os.open(synced, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def saves(folder, tensors):
    def saver(save, name, options):
        path = folder / "saved" / name

        def prepare():
            shutil.rmtree(path.parent, ignore_errors=True)
            path.parent.mkdir()
            os.sync()

        return Contender(
            prepare,
            lambda _: save(tensors, path, **options),
            lambda _: all_same(ts.load(path), tensors),
        )

    ours = {title: saver(ts.save, *form) for title, form in FORMATS.items()}
    given = {"NumPy": tensors, "PyTorch": ts.load(folder / "model.safetensors", framework="torch")}
    theirs = {
        title: saver(
            save_with_library, "model.safetensors", {"interface": each, "tensors": given[title]}
        )
        for title, each in INTERFACES.items()
    }
    return theirs | ours


def open_tensor(root, form, name):
    if form.endswith(".safetensors"):
        return ts.open({"driver": "safetensors", "kvstore": f"{root}/{form}", "tensor": name})
    return ts.open({"driver": "zarr3", "kvstore": f"{root}/{form}/{name}"})


def slices(folder, name, matrix, windows):
    """Each opens the file, and copies out the windows."""

    def check(found):
        for part, window in zip(found, windows, strict=True):
            same(part, matrix[window])

    def with_torch(_):
        with safetensors.safe_open(folder / "model.safetensors", "pt") as file:
            tensor = file.get_slice(name)
            return [tensor[window].clone() for window in windows]

    def with_numpy(_):
        with safetensors.safe_open(folder / "model.safetensors", "np") as file:
            tensor = file.get_slice(name)
            return [tensor[window] for window in windows]

    def slicer(form):
        def run(_):
            tensor = open_tensor(f"file://{folder}", form, name).result()
            return [tensor[window].read().result() for window in windows]

        return Contender(drop_spare_memory, run, check)

    ours = {title: slicer(form) for title, (form, _) in FORMATS.items()}
    runs = {"NumPy": with_numpy, "PyTorch": with_torch}
    return {title: Contender(drop_spare_memory, run, check) for title, run in runs.items()} | ours


def windows_of(rows, columns):
    rng = np.random.default_rng(0)
    corners = zip(
        rng.integers(rows - 32, size=200), rng.integers(columns - 32, size=200), strict=True
    )
    return {
        "1/8 of the embedding's rows": [np.s_[: rows // 8, :]],
        "1/8 of its columns": [np.s_[:, columns // 8 : columns // 4]],
        "200 unaligned windows of 32 by 32": [
            np.s_[int(r) : int(r) + 32, int(c) : int(c) + 32] for r, c in corners
        ],
    }


def respond(folder, request):
    """A file server that takes lists of ranges."""
    path = folder / request.target.lstrip("/")
    if not path.is_file():
        return Reply(404)
    data, headers = np.memmap(path, mode="r"), {"ETag": '"1"'}
    if "Range" not in request.headers:
        return Reply(200, data.tobytes(), headers)
    parts = []
    for text in request.headers["Range"].removeprefix("bytes=").split(","):
        first, last = text.strip().split("-")
        span = range(len(data))[int(first) if first else -int(last) :]
        span = span[: int(last) + 1 - span.start] if first and last else span
        parts.append(
            (f"bytes {span[0]}-{span[-1]}/{len(data)}", data[span[0] : span.stop].tobytes())
        )
    if len(parts) == 1:
        return Reply(206, parts[0][1], headers | {"Content-Range": parts[0][0]})
    body = b"".join(
        b"--cut\r\nContent-Range: %s\r\n\r\n%s\r\n" % (where.encode(), part)
        for where, part in parts
    )
    headers["Content-Type"] = "multipart/byteranges; boundary=cut"
    return Reply(206, body + b"--cut--\r\n", headers)


def requests(folder, name, matrix, tensors):
    sent = []

    def counting(request):
        reply = respond(folder, request)
        sent.append(len(reply.body))
        return reply

    def cost(read, form):
        sent.clear()
        read(form)
        return f"{len(sent)} ({sum(sent) / 1e6:.2f} MB)"

    with Server(counting) as server:
        root = f"http://127.0.0.1:{server.server_port}"
        reads = {"Load": lambda form: all_same(ts.load(f"{root}/{form}"), tensors)}
        for title, (window, *_) in windows_of(*matrix.shape).items():
            reads[title.replace("200 unaligned windows", "One window")] = (
                lambda form, w=window: same(
                    open_tensor(root, form, name).result()[w].read().result(), matrix[w]
                )
            )
        row("Requests over HTTP, with opening", FORMATS, heading=True)
        for title, read in reads.items():
            row(title, [cost(read, form) for form, _ in FORMATS.values()])


def row(title, cells, heading=False):
    print("\n" * heading + "| " + " | ".join([title, *cells]) + " |", flush=True)
    if heading:
        print("|---" * (len(cells) + 1) + "|")


def milliseconds(seconds):
    return f"{1000 * statistics.median(seconds):.1f} ms"


def ratio_of(theirs, ours):
    return statistics.median(a / b for a, b in zip(theirs, ours, strict=True))


def timed_row(title, contenders, rounds, peers=INTERFACES):
    """Beside each of our times: the median of the library's time over it."""
    times = race(contenders, rounds)
    peer = min(peers, key=lambda name: statistics.median(times[name]))
    cells = []
    for name in peer, *(name for name in contenders if name not in peers):
        ratio = ratio_of(times[peer], times[name])
        cells.append(milliseconds(times[name]))
        cells[-1] += f" ({peer})" if name == peer else f" ({ratio:.2f}x)"
    row(title, cells)


def size_of(path):
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def measure(title, tensors, folder, rounds):
    for form, options in FORMATS.values():
        ts.save(tensors, folder / form, **options)
    name, matrix = max(tensors.items(), key=lambda item: item[1].nbytes)
    row(f"{title}: {len(tensors)} tensors, {matrix.dtype}", [LIBRARY, *FORMATS], heading=True)
    sizes = [size_of(folder / form) for form, _ in FORMATS.values()]
    row("Size", ["", *(f"{size / 1e6:.1f} MB ({sizes[0] / size:.2f}x)" for size in sizes)])
    if rounds:
        timed_row("Load, and read every page", loads(folder, tensors, cold=False), rounds)
        timed_row("The same, cold", loads(folder, tensors, cold=True), rounds)
        timed_row("Save and sync", saves(folder, tensors), rounds)
        for part, windows in windows_of(*matrix.shape).items():
            timed_row(part, slices(folder, name, matrix, windows), rounds)
        torch_rows(folder, tensors, rounds)
    requests(folder, name, matrix, tensors)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--small", action="store_true", help="a few random tensors instead")
    parser.add_argument("--rounds", type=int, default=5, help="0 leaves out the timings")
    parser.add_argument("--folder", type=Path, help="on the disk to measure")
    args = parser.parse_args()
    for model in ["random"] if args.small else args.models:
        if args.small:
            values = np.random.default_rng(0).standard_normal((4096, 256)) / 50
            tensors = {f"w{i}": values[: 4096 >> i].astype(ml_dtypes.bfloat16) for i in range(8)}
        else:
            tensors = safetensors.numpy.load_file(fetch(model))
        with tempfile.TemporaryDirectory(dir=args.folder) as scratch:
            measure(model.split("/")[-1], tensors, Path(scratch).resolve(), args.rounds)


if __name__ == "__main__":
    main()
