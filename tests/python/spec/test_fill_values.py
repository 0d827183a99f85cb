"""A schema keeps its fill value bit for bit, in JSON that is compact."""

import numpy as np
import pytest
import tensorlith as tl
from support import assert_same_bits

RECORD = [("a", "f4"), ("b", "i2", (2,)), ("c", [("d", "S2"), ("e", "M8[s]")])]
PLAIN = ["int8", "uint64", "float16", "bfloat16", "float8_e5m2", "float32", "float64", "complex64"]


@pytest.mark.parametrize("name", [*PLAIN, "S3", "V3", "M8[ms]", "m8[D]", RECORD], ids=str)
def test_any_bits_are_kept(name):
    of = tl.dtype(name).numpy_dtype
    bits = np.random.default_rng(0).integers(0, 256, (60, 3, of.itemsize), "uint8")
    bits[0] = 255  # In floats, a NaN with a payload.
    values = bits.view(of)[..., 0]
    assert_same_bits(tl.Schema(dtype=name, fill_value=values).fill_value, values)


@pytest.mark.parametrize(
    ("name", "value", "spelled"),
    [
        ("string", b"\xff\0", {"base64": "/wA="}),
        ("ustring", "é\0", "é\0"),
        ("U3", "名", "名"),
        ("bool", True, True),
        ("int4", -3, -3),
        ("complex64", 1j, [0, 1]),
        ("float32", -np.inf, -np.inf),
        (None, np.inf, np.inf),
        (None, "text", "text"),
        (None, 2**70, 2**70),
        (None, np.longdouble(2), 2),
    ],
)
def test_spellings(name, value, spelled):
    schema = tl.Schema(dtype=name, fill_value=value)
    assert schema.to_json()["fill_value"] == spelled
    assert schema.fill_value.item() == value


@pytest.mark.parametrize("value", ["", b"", 0])
@pytest.mark.parametrize(("name", "empty"), [("string", b""), ("ustring", "")])
def test_any_spelling_of_nothing_serves_for_text(name, empty, value):
    assert tl.Schema(dtype=name, fill_value=value).fill_value.item() == empty


@pytest.mark.parametrize("name", [name for name in tl.__all__ if name.startswith("float")])
def test_every_float_stays_a_real_number(name):
    value = tl.dtype(name)(2)
    assert tl.Schema(dtype=name, fill_value=value).to_json()["fill_value"] == 2
    assert tl.Schema({"fill_value": value}).to_json()["fill_value"] == 2


def test_dimensions_that_only_repeat_are_cut():
    values = np.broadcast_to(np.array([[1], [2]], "int8"), (5, 2, 1000))
    assert tl.Schema(dtype="int8", fill_value=values).to_json()["fill_value"] == [[1], [2]]


def test_what_the_type_cannot_hold_is_refused():
    with pytest.raises(ValueError, match="Invalid fill_value"):
        tl.Schema(dtype="U1", fill_value="\ud800")
    with pytest.raises(ValueError, match=r"Invalid fill_value.*int8.*2\.5"):
        _ = tl.Schema({"dtype": "int8", "fill_value": 2.5}).fill_value
