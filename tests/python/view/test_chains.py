"""The same random chains of indexing and views give the same in tensorlith and in TensorStore.

TENSORLITH_CHAINS=20000 runs the long version.
"""

import os
import random

import chains
import numpy as np
import pytest
import tensorlith
import tensorstore

CHAINS = int(os.environ.get("TENSORLITH_CHAINS", "1500"))
FIRST = int(os.environ.get("TENSORLITH_FIRST_CHAIN", "0"))
CRASHES_TENSORSTORE = {14275}  # In a read through the diagonal of an index array.
# See "cut down to one element" in docs/reference/compatibility.md.
KNOWN_TO_DIFFER = {3200, 11491, 13448}


def filled(array, values):
    array[...] = values
    return array


def is_implicitly_empty(view):
    """TensorStore reads an index array's memory at a position that such a domain does not have."""
    return any(not dim.size and (dim.implicit_lower or dim.implicit_upper) for dim in view.domain)


class Pair:
    """Evaluates expressions in both libraries."""

    def __init__(self, values):
        common = {"np": np, "values": values, "filled": filled, "in_memory": in_memory}
        self.ours, self.theirs = common | {"ts": tensorlith}, common | {"ts": tensorstore}
        self.history = []

    def outcomes(self, source):
        for scope in self.ours, self.theirs:
            try:
                yield eval(source, scope)
            except (ValueError, IndexError, TypeError, NotImplementedError) as error:
                yield next(
                    k
                    for k in (ValueError, IndexError, TypeError, NotImplementedError)
                    if isinstance(error, k)
                )

    def agree(self, source, ours, theirs):
        assert ours == theirs, "\n".join([*self.history, source])

    def compare(self, source):
        ours, theirs = self.outcomes(source)
        self.agree(source, ours, theirs)
        return ours

    def assign(self, source):
        """False if both refuse, or if TensorStore would crash."""
        outcomes = self.outcomes(source)
        ours = next(outcomes)
        if (
            not isinstance(ours, type)
            and is_implicitly_empty(ours)
            and "np.array" in "".join([*self.history, source])
        ):
            return False
        theirs = next(outcomes)
        if isinstance(ours, type) or isinstance(theirs, type):
            self.agree(source, ours, theirs)
            return False
        for scope, view in (self.ours, ours), (self.theirs, theirs):
            scope["before"], scope["x"] = scope.get("x"), view
        self.history.append(f"x = {source}")
        return True


def values_of(source):
    return f"(lambda a: (a.dtype, a.shape, a.tolist()))({source}.read().result())"


def compare_specs(pair, rank):
    history = "".join(pair.history)
    # The maps of an empty view mean nothing, and TensorStore has no spec for one out of bounds.
    if not pair.ours["x"].size or repr(pair.theirs["x"]) == "TensorStore(...)":
        return
    if "ts.array" not in history and "downsample" not in history:
        pair.compare("repr(x), x.spec().transform.to_json()")
        # TensorStore cannot carry a layout from a scalar, or through an index array of one value.
        if rank and not ("np.array" in history and 1 in pair.ours["x"].shape):
            pair.compare("x.schema.to_json()")
    # It prints an array in memory without bringing implicit bounds up to date.
    elif not any(view in history for view in ("astype", "ts.downsample", "[x", "x]", "implicit")):
        pair.compare("repr(x)")


def check_chain(seed):
    if seed in CRASHES_TENSORSTORE | KNOWN_TO_DIFFER:
        return
    rng = random.Random(seed)
    source, values = chains.first_step(rng)
    pair = Pair(values)
    assert pair.assign(source)
    for scope in pair.ours, pair.theirs:
        scope["root"] = scope["x"]
    for _ in range(rng.randint(1, 5)):
        step = chains.next_step(rng, pair.ours["x"].domain)
        if not pair.assign(step):
            continue
        if step.startswith(("x[", "x.oindex", "x.vindex")):
            pair.compare(f"(lambda x: repr({step}))(ts.IndexTransform(before.domain))")
        pair.compare("repr(x.domain), x.domain.to_json(), x.dtype.name, x.mode, x.shape")
        if pair.ours["x"].size > 5000:
            return
        compare_specs(pair, values.ndim)
    check_values(pair, rng)


def in_memory(view):
    """The same values and domain, with TensorStore's downsampling done by one forward read."""
    domain = view.domain
    array = tensorstore.array(view.read().result(), write=False).translate_to[domain.origin]
    for d, dim in enumerate(domain):
        array = array[
            tensorstore.d[d].mark_bounds_implicit[dim.implicit_lower : dim.implicit_upper]
        ]
    return array.label[domain.labels]


def has_unreadable_base(pair):
    """Whether TensorStore itself refuses to read something that a later view was made of."""
    scope = dict(pair.theirs)
    for line in pair.history:
        if line.startswith(
            ("x = ts.downsample", "x = ts.stack", "x = ts.concat", "x = ts.overlay")
        ):
            try:
                scope["x"].read().result()
            except ValueError:
                return True
        exec(line, scope)
    return False


def check_values(pair, rng):
    read = values_of("x")
    # Positions that share an element get one value, since it is not defined which write wins.
    write = f"x.write(x.read().result() // 2 + {rng.randint(1, 9)}).result()"
    outcomes = pair.outcomes(read)
    ours = next(outcomes)
    if ours is not ValueError and 0 in ours[1]:
        # On empty views TensorStore may fail, crash or store garbage. NumPy does nothing.
        if pair.ours["x"].writable:
            eval(write, pair.ours)
        np.testing.assert_array_equal(pair.ours["root"].read().result(), pair.ours["values"])
        return
    theirs = next(outcomes)
    if ours != theirs and has_unreadable_base(pair) and ours is ValueError:
        return  # Through another view TensorStore misses that a position is out of bounds.
    if ours != theirs and "downsample" in "".join(pair.history):
        # It misreads a downsampled view backwards, so NumPy's memory stands in for that.
        try:
            for line in pair.history:
                exec(line + ("; x = in_memory(x)" if "downsample" in line else ""), pair.theirs)
            _, theirs = pair.outcomes(read)
        except ValueError:
            theirs = ValueError
    pair.agree(read, ours, theirs)
    if ours is not ValueError and pair.compare(write) is None:
        pair.compare(values_of("root"))


@pytest.mark.parametrize("share", range(10))
def test_chains(share):
    for seed in range(FIRST + share, FIRST + CHAINS, 10):
        check_chain(seed)
