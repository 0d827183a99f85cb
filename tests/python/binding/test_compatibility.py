"""The classes and functions of the Python API give what TensorStore's give."""

import asyncio
import copy
import inspect
import json
import pickle
import re
import types
from fractions import Fraction

import numpy as np
import pytest
import tensorlith
import tensorstore
from support import ROOT, create, ramp, run_python

NOT_API = {"T", "annotations"}  # Leftovers of TensorStore's own imports.
PROTOCOLS = {
    *("__getitem__", "__setitem__", "__delitem__", "__contains__", "__len__", "__call__", "__eq__"),
    *(
        "__add__",
        "__mul__",
        "__truediv__",
        "__await__",
        "__enter__",
        "__exit__",
        "__array__",
        "__index__",
    ),
}


def missing_names(theirs, ours, prefix=""):
    for name in dir(theirs):
        member = inspect.getattr_static(theirs, name, None)
        if (name.startswith("_") and (name not in PROTOCOLS or not prefix)) or (
            not prefix and name in NOT_API
        ):
            continue
        if name == "__eq__" and member is object.__eq__:
            continue
        if not hasattr(ours, name) and name not in getattr(ours, "__annotations__", {}):
            yield prefix + name
        elif inspect.isclass(member) and member.__module__.startswith("tensorstore"):
            yield from missing_names(member, getattr(ours, name), f"{prefix}{name}.")
        elif member is tensorstore.ocdbt:
            yield from missing_names(member, getattr(ours, name), f"{name}.")


def test_every_name_exists_or_is_listed_in_the_docs():
    page = (ROOT / "docs/reference/compatibility.md").read_text()
    listed = set(
        re.findall(
            r"^\| `([\w.]+)` \|",
            page.partition("## Missing")[2].partition("\n## ")[0],
            re.MULTILINE,
        )
    )
    # The fields of an enumeration's members are not attributes of its class.
    assert (
        set(missing_names(tensorstore, tensorlith))
        - {"OutputIndexMethod.name", "OutputIndexMethod.value"}
        == listed
    )


def test_public_functions_and_classes_have_docstrings():
    def undocumented(owner):
        for name in getattr(owner, "__all__", None) or [
            n for n in vars(owner) if not n.startswith("_")
        ]:
            member = inspect.getattr_static(owner, name)
            is_ours = inspect.isclass(member) and member.__module__.startswith("tensorlith")
            if (
                is_ours or inspect.isfunction(member) or isinstance(member, property)
            ) and not member.__doc__:
                yield name
            if is_ours:
                yield from undocumented(member)

    assert list(undocumented(tensorlith)) == []


class Index:
    """An integer only by its protocol."""

    def __init__(self, value):
        self.value = value

    def __index__(self):
        return self.value


def positions(domain, chunk, _):
    chunk[...] = list(domain[0])


def outcome(library, source, folder):
    def new(driver="zarr3", metadata=None, **options):
        spec = {"driver": driver, "kvstore": "memory://a/", "metadata": metadata or {}}
        return library.open(
            spec, create=True, **{"dtype": "int16", "shape": [6, 8], **options}
        ).result()

    def updated(thing, **options):
        thing.update(**options)
        return thing

    def filled(array):
        array[...] = np.arange(array.size).reshape(array.shape).astype(array.dtype.numpy_dtype)
        return array

    def assigned(thing, **attributes):
        for name, value in attributes.items():
            setattr(thing, name, value)
        return thing

    def submitted():
        with library.Batch() as batch:
            return batch

    def kv():
        store = library.KvStore.open("memory://").result()
        store["a"] = "xyz"
        return store

    def virtual():
        return library.virtual_chunked(positions, dtype="int8", shape=[4])

    scope = {
        "ts": library,
        "np": np,
        "pickle": pickle,
        "copy": copy,
        "folder": str(folder / library.__name__),
    }
    scope |= {"assigned": assigned, "submitted": submitted, "kv": kv, "virtual": virtual}
    scope |= {"Index": Index, "Fraction": Fraction, "types": types}
    scope |= {"new": new, "updated": updated, "filled": filled, "d": library.d}
    scope |= {
        "again": lambda x: pickle.loads(pickle.dumps(x)),
        "z": {"driver": "zarr3", "kvstore": "memory://"},
    }
    try:
        value = eval(source, scope)
    except (ValueError, IndexError, TypeError, OverflowError, NotImplementedError) as error:
        code = re.match(r"[A-Z_]+: ", str(error))
        return type(error).__name__.replace("NotFoundError", "ValueError"), code and code[0]
    if "to_json" in source or "include_defaults" in source:
        return json.dumps(value, sort_keys=True, default=repr)
    return repr(value).replace(scope["folder"], "FOLDER")


EXPRESSIONS = [
    line
    for line in (ROOT / "tests/python/binding/expressions.txt").read_text().splitlines()
    if line and line[0] != "#"
]


@pytest.mark.parametrize("source", EXPRESSIONS)
def test_an_expression_has_the_same_outcome(source, tmp_path):
    assert outcome(tensorlith, source, tmp_path) == outcome(tensorstore, source, tmp_path)


@pytest.mark.parametrize("first", ["pass", "import ml_dtypes"])
def test_numpy_knows_the_small_types_after_the_import_alone(first):
    done = run_python(
        f"""
        import sys, tensorlith, numpy as np, numpy.ma
        assert all(np.dtype(scalar) is not None for scalar in np.sctypeDict.values())
        assert "ml_dtypes" not in sys.modules
        {first}
        print(np.dtype("bfloat16").name, np.array([1.3], "float8_e5m2"), np.dtype("int4").name)
        """
    )
    assert done.stdout == "bfloat16 [1.25] int4\n", done.stderr


NUMBERS = [name for name in dir(tensorstore) if re.match(r"bool|u?int|b?float|complex", name)]


def samples(name):
    dtype = tensorlith.dtype(name).numpy_dtype
    if dtype.itemsize == 1 and name != "bool":
        return np.arange(
            {"int2": 4, "int4": 16, "float4_e2m1fn": 16}.get(name, 256), dtype="uint8"
        ).view(dtype)
    values = np.array(
        [0, 1, 2, 3, 5, 7, 100, 127, 1000, 1.5, 2.5, 0.1, 1e-3, 65000, -1, -2.5, -100]
    )
    with np.errstate(all="ignore"):
        return (abs(values) if dtype.kind == "u" else values).astype(dtype)


@pytest.mark.parametrize("source", NUMBERS)
def test_casts_between_all_numbers(source):
    values = samples(source)
    with np.errstate(all="ignore"):
        wide = values.astype("complex128").real
    for target in NUMBERS:
        if source.startswith("complex") and target == "bool":
            continue
        # There is no agreed rule for a float that an integer cannot hold, or a type without zero.
        if "int" in target and "float" in source:
            chosen = values[
                np.isfinite(wide) & (abs(wide) < 2**31) & ((wide >= 0) | (target[0] == "i"))
            ]
        else:
            chosen = values[wide > 0] if "e8m0" in target else values
        got, expected = (
            ts.array(chosen).astype(target).read().result() for ts in (tensorlith, tensorstore)
        )
        with np.errstate(all="ignore"):
            got, expected = got.astype("complex128"), expected.astype("complex128")
            by_numpy = (
                chosen.astype("complex128")
                .real.astype(tensorlith.dtype(target).numpy_dtype)
                .astype("complex128")
            )
        same = (
            (got == expected)
            | (np.isnan(got) & np.isnan(expected))
            | (got == by_numpy)
            | (np.isnan(got) & np.isnan(by_numpy))
        )
        assert same.all(), (target, chosen[~same], got[~same], expected[~same])


def test_copies_that_tensorstore_allows_are_allowed_unless_they_lose_values():
    def allowed(library, source, target):
        try:
            library.array(samples(target)[:1].copy()).write(
                library.array(samples(source)[:1])
            ).result()
        except ValueError:
            return False
        return True

    pairs = [(a, b) for a in NUMBERS for b in NUMBERS]
    differing = {
        pair for pair in pairs if allowed(tensorstore, *pair) and not allowed(tensorlith, *pair)
    }
    assert differing == {
        ("bool", "float8_e8m0fnu"),
        ("int2", "float8_e8m0fnu"),
        ("float8_e5m2", "float8_e5m2fnuz"),
    }


def test_xarray_tensorstore_runs_unchanged(tmp_path):
    done = run_python(
        """
        import sys, numpy as np, xarray as xr, tensorlith
        tensorlith.install_as_tensorstore()
        import xarray_tensorstore
        assert xarray_tensorstore.tensorstore is tensorlith
        rain = np.random.default_rng(0).random((12, 9, 7))
        made = xr.Dataset({"rain": (("t", "y", "x"), rain)}, {"t": np.arange(12) * 10})
        for version in 2, 3:
            path = f"{sys.argv[1]}/v{version}.zarr"
            made.to_zarr(path, zarr_format=version, encoding={"rain": {"chunks": (5, 4, 3)}})
            opened = xarray_tensorstore.open_zarr(path)
            points = {"y": xr.DataArray([1, 8, 2]), "x": xr.DataArray([0, 6, 3])}
            for where in {"t": slice(2, 9, 3), "y": -1}, {"t": [7, 1], "x": [2, 5]}, points:
                xr.testing.assert_identical(opened.isel(where).compute(), made.isel(where))
            lazy, eager = (d.sel(t=slice(20, 60)).transpose("x", "t", "y") for d in (opened, made))
            xr.testing.assert_identical(xarray_tensorstore.read(lazy).compute(), eager)
        print("same")
        """,
        tmp_path,
    )
    assert done.stdout == "same\n", done.stderr


def test_a_read_into_a_buffer_as_orbax_does_it(path):
    stored = create(path, [20, 30], [8, 8])
    stored[...] = ramp(20, 30)
    domain = tensorlith.IndexTransform(input_shape=stored.shape)[5:15, 10:25].domain
    out = np.zeros(domain.shape, "uint16")

    async def main():
        with tensorlith.Batch() as batch:
            await tensorlith.array(out)[tensorlith.d[:].translate_to[domain.origin]][domain].write(
                stored[domain], batch=batch
            )

    asyncio.run(main())
    np.testing.assert_array_equal(out, ramp(20, 30)[5:15, 10:25])
