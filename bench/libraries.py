"""One way to use each library, as its own documentation would have it."""

import importlib
from pathlib import Path
from typing import Any

NAMES = ("tensorlith", "tensorstore", "zarr-python", "zarrs", "safetensors")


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
    """zarr-python, with its own codec pipeline or with that of zarrs."""

    has_views = syncs = False

    def __init__(self, name: str) -> None:
        self.name, self.module = name, importlib.import_module("zarr")
        if name == "zarrs":
            importlib.import_module("zarrs")
            self.module.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"})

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
    kinds = {"zarr-python": Zarr, "zarrs": Zarr, "safetensors": Safetensors}
    return kinds.get(name, WithSpecs)(name)
