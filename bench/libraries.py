"""One way to use each library, as its own documentation would have it."""

import importlib
from pathlib import Path
from typing import Any

NAMES = ("tensorlith", "tensorstore", "zarr-python", "zarr-fused", "zarrs", "safetensors")
PIPELINES = {
    "zarr-fused": "zarr.core.codec_pipeline.FusedCodecPipeline",
    "zarrs": "zarrs.ZarrsCodecPipeline",
}


class WithSpecs:
    """tensorlith or TensorStore."""

    has_views = syncs = True

    def __init__(self, name: str) -> None:
        self.name, self.module = name, importlib.import_module(name)

    def open(self, path: Path, sync: bool = False) -> Any:
        driver = "zarr" if (path / ".zarray").exists() else "zarr3"
        spec = {"driver": driver, "kvstore": f"{path.as_uri()}/", "context": {"file_io_sync": sync}}
        return self.module.open(spec).result()

    def read(self, array: Any, index: Any = ...) -> Any:
        return array[index].read().result()

    def read_points(self, array: Any, points: Any) -> Any:
        return array.vindex[points].read().result()

    def read_as(self, array: Any, dtype: str) -> Any:
        return array.astype(dtype).read().result()

    def copy(self, source: Any, target: Any) -> None:
        target.write(source).result()


class Zarr:
    """zarr-python, with its default codec pipeline, its fused one or that of zarrs."""

    has_views = syncs = False

    def __init__(self, name: str) -> None:
        self.name, self.module = name, importlib.import_module("zarr")
        if name in PIPELINES:
            module, kind = PIPELINES[name].rsplit(".", 1)
            if not hasattr(importlib.import_module(module), kind):
                raise SystemExit(f"This zarr has no {kind}. Use Python 3.13, or leave out {name}.")
            self.module.config.set({"codec_pipeline.path": PIPELINES[name]})

    def open(self, path: Path, sync: bool = False) -> Any:
        return self.module.open_array(path, mode="r+")

    def read(self, array: Any, index: Any = ...) -> Any:
        return array[index]

    def read_points(self, array: Any, points: Any) -> Any:
        return array.vindex[points]

    def read_as(self, array: Any, dtype: str) -> Any:
        return array[...].astype(dtype)

    def copy(self, source: Any, target: Any) -> None:
        target[...] = source[...]


class Safetensors:
    """Reads the tensor that lies beside an array."""

    has_views = syncs = False

    def __init__(self, name: str) -> None:
        self.name, self.module = name, importlib.import_module(name)

    def open(self, path: Path, sync: bool = False) -> Any:
        return self.module.safe_open(path.with_suffix(".safetensors"), "np").get_slice("values")

    def read(self, array: Any, index: Any = ...) -> Any:
        return array[index]


def load(name: str) -> Any:
    kinds = dict.fromkeys(["zarr-python", *PIPELINES], Zarr) | {"safetensors": Safetensors}
    return kinds.get(name, WithSpecs)(name)
