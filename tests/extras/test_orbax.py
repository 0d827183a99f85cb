"""Orbax and JAX, unchanged, on tensorlith. Their checkpoints pass to and from TensorStore."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

pytestmark = pytest.mark.skipif(not find_spec("orbax"), reason="Orbax is not installed")

# Run as: LIBRARY FOLDER VERB..., where each verb is save:NAME or load:NAME.
PROGRAM = """
import pathlib, sys
library, root = sys.argv[1], pathlib.Path(sys.argv[2])
if library == "tensorlith":
    import tensorlith
    tensorlith.install_as_tensorstore()

import jax, jax.numpy as jnp, numpy as np, orbax.checkpoint as ocp, tensorstore
from jax.experimental.array_serialization import serialization
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
assert tensorstore.__name__ == library

mesh = Mesh(np.array(jax.devices()).reshape(2, 2), ("x", "y"))
def spread(values, *axes):
    return jax.device_put(values, NamedSharding(mesh, P(*axes)))

random = np.random.default_rng(0)
tree = {
    "dense": {
        "kernel": spread(random.normal(size=(256, 128)).astype("f4"), "x", "y"),
        "bias": spread(random.normal(size=128).astype(jnp.bfloat16)),
    },
    "layers": [spread(random.integers(0, 9, (8, 6), "i4"), "y"), spread(np.zeros((4, 4), "f4"))],
    "narrow": spread(random.normal(size=(4, 8)).astype(jnp.float8_e4m3fn), "x"),
    "host": random.normal(size=(30, 20)),
    "step": 7,
}

def expect(found, wanted=tree):
    assert jax.tree.structure(found) == jax.tree.structure(wanted)
    for leaves in zip(jax.tree.leaves(found), jax.tree.leaves(wanted)):
        a, b = map(np.asarray, leaves)
        assert (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())

def checkpointer(ocdbt, zarr3):
    return ocp.Checkpointer(ocp.PyTreeCheckpointHandler(use_ocdbt=ocdbt, use_zarr3=zarr3))

LAYOUTS = [(ocdbt, zarr3) for ocdbt in (True, False) for zarr3 in (True, False)]
arrays = jax.tree.leaves(tree["dense"]) + tree["layers"]

def jax_specs(folder, ocdbt):
    return [
        serialization.get_tensorstore_spec(str(folder / f"jax-{ocdbt}" / str(i)), ocdbt=ocdbt)
        for i in range(len(arrays))
    ]

def save(folder):
    for layout in LAYOUTS:
        checkpointer(*layout).save(folder / f"{layout}", tree)
    options = ocp.CheckpointManagerOptions(max_to_keep=2)
    with ocp.CheckpointManager(folder / "run", options=options) as manager:
        for step in range(3):
            manager.save(step, args=ocp.args.Composite(
                state=ocp.args.StandardSave(tree | {"step": step}),
                text=ocp.args.PyTreeSave({"name": "model"}),
            ))
    for ocdbt in (True, False):
        manager = serialization.GlobalAsyncCheckpointManager()
        transaction = tensorstore.Transaction(atomic=True) if ocdbt else None
        manager.serialize(arrays, jax_specs(folder, ocdbt), transaction=transaction)
        manager.wait_until_finished()
        if transaction:
            transaction.commit_sync()

def load(folder):
    arguments = ocp.checkpoint_utils.construct_restore_args(tree)
    for layout in LAYOUTS:
        expect(checkpointer(*layout).restore(folder / f"{layout}", restore_args=arguments))
        about = checkpointer(*layout).metadata(folder / f"{layout}").item_metadata
        assert about["dense"]["kernel"].shape == (256, 128)
    # Another sharding and another type than were saved.
    kernel = jax.ShapeDtypeStruct((256, 128), jnp.bfloat16, sharding=NamedSharding(mesh, P("y")))
    with ocp.CheckpointManager(folder / "run") as manager:
        assert list(manager.all_steps()) == [1, 2]
        like = tree | {"dense": tree["dense"] | {"kernel": kernel}}
        found = manager.restore(2, args=ocp.args.Composite(
            state=ocp.args.StandardRestore(like), text=ocp.args.PyTreeRestore()
        ))
    narrowed = tree["dense"] | {"kernel": tree["dense"]["kernel"].astype(jnp.bfloat16)}
    expect(found["state"], tree | {"dense": narrowed, "step": 2})
    assert found["text"] == {"name": "model"}
    for ocdbt in (True, False):
        manager = serialization.GlobalAsyncCheckpointManager()
        expect(manager.deserialize([a.sharding for a in arrays], jax_specs(folder, ocdbt)), arrays)

for verb in sys.argv[3:]:
    action, name = verb.split(":")
    globals()[action](root / name)
"""


def run(library, folder, *verbs):
    devices = {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_force_host_platform_device_count=4"}
    command = [sys.executable, "-c", PROGRAM, library, folder, *verbs]
    done = subprocess.run(
        command, env=os.environ | devices, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr[-6000:]


def test_checkpoints_pass_both_ways(tmp_path):
    import tensorlith as tl

    run("tensorstore", tmp_path, "save:theirs")
    run("tensorlith", tmp_path, "load:theirs", "save:ours", "load:ours")

    # The merged database refers to the files of each process's own, and gc leaves them to it.
    merged = tmp_path / "ours/(True, True)"
    assert sum(f.stat().st_size for f in (merged / "d").iterdir()) < 10_000
    tl.KvStore.open(f"{merged}/ocdbt.process_0|ocdbt:").result().delete_range(
        tl.KvStore.KeyRange()
    ).result()
    for database in merged / "ocdbt.process_0", merged:
        tl.ocdbt.gc(database, keep=1, grace=0)
    assert tl.open(f"{merged}|ocdbt:dense.kernel").result().shape == (256, 128)
    run("tensorstore", tmp_path, "load:ours")
