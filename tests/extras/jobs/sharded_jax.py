"""One process of a JAX job, with two devices. Arguments: TASK PORT STORE RANK SIZE."""

import dataclasses
import json
import os
import signal
import sys
from typing import Any, NamedTuple

import jax
import numpy as np
import pytest
import tensorlith as ts
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

task, address, store = sys.argv[1], f"127.0.0.1:{sys.argv[2]}", json.loads(sys.argv[3])
rank, size = map(int, sys.argv[4:])
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_cpu_collectives_implementation", None)  # They listen on the host's address.
jax.distributed.initialize(
    address,
    size,
    rank,
    cluster_detection_method="deactivate",
    coordinator_bind_address=address,
    heartbeat_timeout_seconds=10,
)
mesh = Mesh(np.reshape(jax.devices(), (size, 2)), ("hosts", "local"))
manager = ts.CheckpointManager(store, keep_last=2)


class Moments(NamedTuple):
    count: Any
    mean: Any


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class State:
    params: Any
    moments: Moments
    key: Any
    name: str = dataclasses.field(metadata={"static": True})


def state_at(step):
    def placed(values, *axes):
        sharding = NamedSharding(mesh, P(*axes))
        return jax.make_array_from_callback(values.shape, sharding, lambda index: values[index])

    w = np.random.default_rng(step).standard_normal((12, 18), "f4")
    params = {"w": placed(w, "hosts", "local"), "b": placed(w[0].astype("bfloat16"), "local")}
    axes = [("hosts", "local")] if size == 2 else [None, ("hosts", "local")]
    moments = Moments(placed(np.array(step, "i4")), placed(-w, *axes))
    key = jax.random.wrap_key_data(placed(np.array([7, step], "u4")))
    return State(params, moments, key, "run")


def die_in_a_save():
    for step in (1, 2, 3):
        saving = manager.save_async(step, state_at(step))
        if step == 3 and rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(ValueError, match="Another rank has died"):
        saving.result(60)
    os._exit(1)  # JAX itself may end the process first.


def resume():
    step = manager.latest()
    like = jax.tree.map(
        lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=a.sharding), state_at(0)
    )
    loaded, expected = manager.load(out=like), state_at(step)
    assert jax.tree.structure(loaded) == jax.tree.structure(expected)
    assert loaded.key.dtype == expected.key.dtype
    for state in (loaded, expected):
        state.key = jax.random.key_data(state.key)
    for ours, theirs in zip(jax.tree.leaves(loaded), jax.tree.leaves(expected), strict=True):
        assert ours.sharding.is_equivalent_to(theirs.sharding, ours.ndim)
        for a, b in zip(ours.addressable_shards, theirs.addressable_shards, strict=True):
            assert np.asarray(a.data).tobytes() == np.asarray(b.data).tobytes()
    if size > 1:
        manager.save(step + 1, state_at(step + 1))


globals()[task]()
