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


def filled(array, values):
    array[...] = values
    return array


class Pair:
    """Evaluates expressions in both libraries."""

    def __init__(self, values):
        common = {"np": np, "values": values, "filled": filled}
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
        """False if both refuse."""
        ours, theirs = self.outcomes(source)
        if isinstance(ours, type) or isinstance(theirs, type):
            self.agree(source, ours, theirs)
            return False
        self.ours["x"], self.theirs["x"] = ours, theirs
        self.history.append(f"x = {source}")
        return True


def values_of(source):
    return f"(lambda a: (a.dtype, a.shape, a.tolist()))({source}.read().result())"


def check_chain(seed):
    rng = random.Random(seed)
    source, values = chains.first_step(rng)
    pair = Pair(values)
    assert pair.assign(source)
    for scope in pair.ours, pair.theirs:
        scope["root"] = scope["x"]
        scope["t"] = scope["ts"].IndexTransform(scope["x"].domain)
    for _ in range(rng.randint(1, 5)):
        step = chains.next_step(rng, pair.ours["x"].domain)
        if not pair.assign(step):
            continue
        pair.compare("repr(x.domain), x.domain.to_json(), x.dtype.name, x.mode, x.shape")
        if pair.ours["x"].size > 5000:
            return
        history = "".join(pair.history)
        if "ts.array" not in history and "downsample" not in history:
            pair.compare("repr(x), repr(x.spec().transform), x.spec().transform.to_json()")
            pair.compare("x.schema.to_json()")
        elif len(pair.history) > 1 and not any(
            view in history for view in ("astype", "ts.downsample", "[x", "x]")
        ):
            pair.compare("repr(x)")
    check_values(pair, rng)


def check_values(pair, rng):
    read = pair.compare(values_of("x"))
    if isinstance(read, type):
        return
    # Where several positions share an element it is not defined which write wins, so they get one value.
    source = f"(x.read().result() // 2 + {rng.randint(1, 9)})"
    if pair.compare(f"x.write({source}).result()") is None:
        pair.compare(values_of("root"))


@pytest.mark.parametrize("share", range(10))
def test_chains(share):
    for seed in range(FIRST + share, FIRST + CHAINS, 10):
        check_chain(seed)
