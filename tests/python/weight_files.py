"""Writes the files of PyTorch, DCP, Orbax and llama.cpp without those programs."""

import collections
import dataclasses
import io
import json
import pickle
import struct
import zipfile

import gguf
import numpy as np
import tensorstore

STORAGES = {
    "float32": "FloatStorage",
    "float64": "DoubleStorage",
    "float16": "HalfStorage",
    "bfloat16": "BFloat16Storage",
    "int64": "LongStorage",
    "int8": "CharStorage",
    "bool": "BoolStorage",
    "complex64": "ComplexFloatStorage",
}


@dataclasses.dataclass
class Global:
    """Pickles as a name, which need not exist here."""

    name: str

    def __call__(self, *args, state=None):
        return Call(self, args, state)


@dataclasses.dataclass(eq=False)
class Call:
    function: Global
    args: tuple
    state: object

    def __reduce__(self):
        return self.function, self.args, self.state


@dataclasses.dataclass
class Storage:
    values: np.ndarray


def tensor(view, base=None):
    """As PyTorch pickles a tensor. `base` is the flat array of which it is a view."""
    if base is None:
        base = np.array(view).ravel()
        view = base.reshape(np.shape(view))
    size = view.itemsize
    offset = (view.ctypes.data - base.ctypes.data) // size if view.size else 0
    strides = tuple(stride // size for stride in view.strides)
    return claimed(Storage(base), offset, view.shape, strides)


def claimed(storage, offset, shape, strides, *flags):
    args = (storage, offset, shape, strides, False, collections.OrderedDict())
    name = storage.values.dtype.name
    if name in STORAGES:
        return Global("torch._utils._rebuild_tensor_v2")(*args, *flags)
    return Global("torch._utils._rebuild_tensor_v3")(*args, Global(f"torch.{name}"), *flags)


def as_tensors(tree):
    if isinstance(tree, dict):
        return type(tree)((key, as_tensors(value)) for key, value in tree.items())
    if isinstance(tree, list | tuple):
        return type(tree)(map(as_tensors, tree))
    return tensor(tree) if isinstance(tree, np.ndarray) else tree


class Pickler(pickle._Pickler):
    # Importing dill, as Beam does, changes how the base class saves types.
    dispatch = pickle._Pickler.dispatch | {type: pickle._Pickler.save_type}

    def __init__(self, file, protocol):
        super().__init__(file, protocol)
        self.storages = {}

    def save(self, value, save_persistent_id=True):
        if not isinstance(value, Global):
            super().save(value, save_persistent_id)
        elif self.proto >= 4:
            for part in value.name.rsplit(".", 1):
                self.save(part)
            self.write(pickle.STACK_GLOBAL)
        else:
            self.write(pickle.GLOBAL + "\n".join([*value.name.rsplit(".", 1), ""]).encode())

    def persistent_id(self, value):
        if not isinstance(value, Storage):
            return None
        key, values = self.storages.setdefault(
            id(value.values), (str(len(self.storages)), value.values)
        )
        typed = STORAGES.get(values.dtype.name)
        name = f"torch.{typed}" if typed else "torch.storage.UntypedStorage"
        return "storage", Global(name), key, "cpu", values.size if typed else values.nbytes


def pickled(value, protocol=2):
    """The pickle, and the storages by their keys."""
    file = io.BytesIO()
    pickler = Pickler(file, protocol)
    pickler.dump(value)
    return file.getvalue(), dict(pickler.storages.values())


def archive_of(data, storages=None, *, compression=zipfile.ZIP_STORED, byteorder="little"):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        archive.writestr("model/data.pkl", data)
        archive.writestr("model/byteorder", byteorder)
        for key, values in (storages or {}).items():
            stored = values.byteswap() if byteorder == "big" else values
            archive.writestr(f"model/data/{key}", stored.tobytes())
    return file.getvalue()


def torch_bytes(value, *, protocol=2, legacy=False, **options):
    data, storages = pickled(value, protocol)
    if not legacy:
        return archive_of(data, storages, **options)
    head = [0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}]
    keys = sorted(storages, reverse=True)
    parts = [*(pickle.dumps(v, protocol) for v in head), data, pickle.dumps(keys, protocol)]
    for values in map(storages.get, keys):
        count = values.size if values.dtype.name in STORAGES else values.nbytes
        parts += [struct.pack("<q", count), values.tobytes()]
    return b"".join(parts)


def write_torch(path, tree, **options):
    path.write_bytes(torch_bytes(as_tensors(tree), **options))
    return path


def leaves(tree, path=()):
    if not isinstance(tree, dict | list):
        yield path, tree
        return
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield from leaves(value, (*path, key))


def write_dcp(folder, tree, boxes=None):
    """`boxes` maps a tensor's name to the origin and the shape of each piece. Each has a file."""

    def record(kind, **state):
        return Global(f"torch.distributed.checkpoint.metadata.{kind}")(state=state)

    def size(numbers):
        return Global("torch.Size")(tuple(numbers))

    def store(rank, value, **index):
        name, data = f"__{rank}_0.distcp", torch_bytes(value)
        where = {"relative_path": name, "offset": len(files[name]), "length": len(data)}
        places.append((record("MetadataIndex", **index), record("_StorageInfo", **where)))
        files[name] += data

    files, entries, places, paths = collections.defaultdict(bytes), {}, [], {}
    for path, value in leaves(tree):
        name = ".".join(map(str, path))
        paths[name] = path
        if not isinstance(value, np.ndarray):
            entries[name] = record("BytesStorageMetadata")
            store(0, as_tensors(value), fqn=name, index=None)
            continue
        pieces = (boxes or {}).get(name, [((0,) * value.ndim, value.shape)])
        entries[name] = record(
            "TensorStorageMetadata",
            properties=Global("torch.distributed.checkpoint.metadata.TensorProperties")(
                state=(Global(f"torch.{value.dtype.name}"), None)
            ),
            size=size(value.shape),
            chunks=[
                record("ChunkStorageMetadata", offsets=size(o), sizes=size(s)) for o, s in pieces
            ],
        )
        for rank, (origin, shape) in enumerate(pieces):
            part = value[(*(slice(o, o + s) for o, s in zip(origin, shape, strict=True)), ...)]
            store(rank, tensor(part), fqn=name, offset=size(origin))

    root = record(
        "Metadata", state_dict_metadata=entries, planner_data=paths, storage_data=dict(places)
    )
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in {**files, ".metadata": pickled(root, 4)[0]}.items():
        (folder / name).write_bytes(data)
    return folder


def write_orbax(folder, tree, *, ocdbt=True, zarr3=False):
    """One item."""
    metadata, strings = {}, {}
    folder.mkdir(parents=True)
    for path, value in leaves(tree):
        name = ".".join(map(str, path))
        kinds = {np.ndarray: "jax.Array", str: "string", type(None): "None"}
        kind = kinds.get(type(value), "scalar")
        metadata[str(path)] = {
            "key_metadata": [{"key": str(k), "key_type": 2 - isinstance(k, int)} for k in path],
            "value_metadata": {"value_type": kind, "skip_deserialize": value is None},
        }
        if kind == "string":
            strings[name] = value
        if kind not in ("jax.Array", "scalar"):
            continue
        base = f"file://{folder}/"
        spec = {
            "driver": "zarr3" if zarr3 else "zarr",
            "kvstore": {"driver": "ocdbt", "base": base, "path": name} if ocdbt else base + name,
            "store_data_equal_to_fill_value": True,
            "context": {"file_io_sync": False},
        }
        value = np.asarray(value)
        array = tensorstore.open(spec, create=True, dtype=value.dtype, shape=value.shape).result()
        array.write(value).result()
    flags = {"use_ocdbt": ocdbt, "use_zarr3": zarr3, "store_array_data_equal_to_fill_value": True}
    (folder / "_METADATA").write_text(json.dumps({"tree_metadata": metadata, **flags}))
    (folder / "_strings.json").write_text(json.dumps(strings))
    return folder


def random_blocks(kind, shape, seed=0):
    """Any bytes are valid blocks. Some of their scales are infinite, subnormal or no number."""
    quantized = gguf.GGMLQuantizationType[kind]
    size = gguf.quant_shape_to_byte_shape(shape, quantized)
    return np.random.default_rng(seed).integers(0, 256, size, "u1"), quantized


def write_gguf(path, tensors, metadata=lambda writer: None, **options):
    """A tensor is an array, or its blocks and their type."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    metadata(writer)
    for name, value in tensors.items():
        blocks, kind = value if isinstance(value, tuple) else (value, None)
        writer.add_tensor(name, blocks, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def assert_same_tree(found, wanted):
    if isinstance(wanted, np.ndarray | np.generic):
        wanted = np.asarray(wanted, wanted.dtype.newbyteorder("="))
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
        assert found.tobytes() == wanted.tobytes()
    elif isinstance(wanted, dict):
        assert type(found) is dict
        assert found.keys() == wanted.keys()
        for key in wanted:
            assert_same_tree(found[key], wanted[key])
    elif isinstance(wanted, list | tuple):
        assert type(found) is type(wanted)
        for pair in zip(found, wanted, strict=True):
            assert_same_tree(*pair)
    else:
        assert repr(found) == repr(wanted)
