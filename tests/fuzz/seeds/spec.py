"""Specs of arrays, views and stores, their parts, and URLs."""

import json

import tensorlith as ts

from . import chunk, ramp

URLS = [
    "memory://a.zip|zip:b/|zarr3:c|cast:float32",
    "memory://|ocdbt:@v3/a|n5",
    "memory://a|byte_range:1-9|safetensors:w",
    "memory://|ocdbt:@2025-01-01T01:23:45.678Z",
    "file:///a%20b/|auto",
    "https://user:word@127.0.0.1/a?sig=1|json:/a/0",
    "s3://bucket/a|zarr2",
    "gs://bucket/a|neuroglancer-precomputed",
    "az://box@account/a",
    "hf://datasets/a/b@refs/pr/1/c",
]
LAYERS = [{"base": "memory://a/"}, {"base": "memory://b/", "prefix": "0", "strip_prefix": 1}]
STORES = [
    {"driver": "ocdbt", "base": "memory://", "config": {"max_inline_value_bytes": 2}},
    {"driver": "kvstack", "layers": LAYERS},
    {"driver": "zarr3_sharding_indexed", "base": "memory://a", "grid_shape": [2, 3]},
    {"driver": "memory", "context": {"cache_pool#a": {"total_bytes_limit": 9}}},
    {"driver": "s3", "bucket": "b", "s3_request_retries": {"initial_delay": "1m30s"}},
    {"driver": "http", "base_url": "http://127.0.0.1/", "headers": ["Token: a"]},
]


def views():
    base = ts.array(ramp(4, 6))
    yield base[::-1, [1, 3]][ts.d[0].label["x"].translate_to[-5]]
    yield base.vindex[[0, 1], [2, 3]].astype("float32")
    yield ts.stack([base, base], axis=1)
    yield ts.concat([base[:2], base], axis=0)
    for method in ("mean", "mode", "stride"):
        yield ts.downsample(base, [2, 3], method)


def documents():
    yield from STORES
    for view in views():
        yield from (view.spec().to_json(), view.domain.to_json(), view.schema.to_json())
        yield view.spec().transform.to_json()
    for spec, values in chunk.arrays():
        options = {} if values.dtype == object else {"dtype": values.dtype}
        array = ts.create({"kvstore": "memory://", **spec}, shape=values.shape, **options).result()
        yield {**array.spec().to_json(), "create": True}
        schema = array.schema.to_json()
        yield {"driver": spec["driver"], "kvstore": "memory://", "create": True, "schema": schema}
    yield from (schema["codec"], schema["chunk_layout"], [4, "nm"], {"file_io_sync": False})
    layout = {"read_chunk": {"elements": 50, "aspect_ratio": [1, 2]}, "inner_order": [1, 0]}
    schema = {"dtype": "int8", "domain": {"shape": [90, 90]}, "chunk_layout": layout}
    yield {"driver": "zarr3", "kvstore": "memory://", "create": True, "schema": schema}
    yield {"driver": "json", "kvstore": "memory://a", "json_pointer": "/a/0"}


def seeds(folder):
    yield from (url.encode() for url in URLS)
    yield from (json.dumps(document).encode() for document in documents())
