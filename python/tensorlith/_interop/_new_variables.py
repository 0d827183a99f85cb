"""Gives the variables that `to_zarr` creates the chunks and codecs that `create` would."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._kvstore import KvStore
from .._layout import ChunkLayout
from .._open import create

_CODEC_KEYS = {"compressors", "compressor", "codecs", "serializer"}


def _completed(variable: Any, encoding: Mapping[str, Any]) -> dict[str, Any]:
    kind = getattr(variable.dtype, "kind", "O")
    dtype = np.dtype(encoding.get("dtype") or variable.dtype if kind in "biufcmM" else object)
    given = encoding.get("chunks") or [max(sizes) for sizes in variable.chunks or ()]
    is_shape = isinstance(given, list | tuple) and [*map(type, given)] == [int] * variable.ndim
    model = create(
        "memory://",
        dtype=dtype if dtype.kind in "biufc" else "int64" if dtype.kind in "mM" else "string",
        shape=variable.shape,
        chunk_layout=ChunkLayout(chunk_shape=given if is_shape else None),
    ).result()
    usual: dict[str, Any] = {}
    if not _CODEC_KEYS & encoding.keys():
        usual["compressors"] = model.spec().to_json()["metadata"]["codecs"][1:]
        # zarr-python knows the stored type, which xarray has yet to choose.
        usual["compressors"][0]["configuration"].pop("typesize", None)
    if not given and not encoding.get("shards") and variable.ndim:
        usual["chunks"] = model.chunk_layout.read_chunk.shape
    return {**encoding, **usual}


def _may_create_v3(kvstore: KvStore, options: Mapping[str, Any]) -> bool:
    import zarr

    if options["region"] or options["mode"] == "r+":
        return False
    version = options.get("zarr_format") or options.get("zarr_version")
    if not version and (options["append_dim"] or options["mode"] in ("a", "a-")):
        keys = {".zgroup", f"{options.get('group') or ''}/.zgroup".lstrip("/")}
        if any(kvstore.read(key).result().state == "value" for key in keys):
            return False
    return bool((version or zarr.config.get("default_zarr_format")) == 3)


def with_defaults(dataset: Any, kvstore: KvStore, options: dict[str, Any]) -> tuple[Any, Any]:
    """Copies of the dataset and of the option `encoding`. Variables that exist keep their own."""
    encodings = {name: dict(each) for name, each in (options["encoding"] or {}).items()}
    if not hasattr(dataset, "variables") or not _may_create_v3(kvstore, options):
        return dataset, encodings
    dataset = dataset.copy()
    for name, variable in dataset.variables.items():
        if name in encodings:
            encodings[name] = _completed(variable, encodings[name])
        else:
            variable.encoding = _completed(variable, variable.encoding)
    return dataset, encodings
