"""Helpers for the tests of OCDBT databases."""

import tensorlith as tl
import tensorstore as ts

SMALL = {"max_decoded_node_bytes": 700, "version_tree_arity_log2": 2, "max_inline_value_bytes": 20}


def spec_of(folder, **more):
    base = {"driver": "file", "path": f"{folder}/", "file_io_sync": False}
    return {"driver": "ocdbt", "base": base, **more}


def store(library, spec, context=None, **more):
    return library.KvStore.open(spec | more, context=context).result()


def merge_with_tensorstore(source, target, *keys):
    context = ts.Context()
    with ts.Transaction(atomic=True) as transaction:
        inside = store(ts, target, context).with_transaction(transaction)
        store(ts, source, context).experimental_copy_range_to(inside, *keys).result()


def content(kv):
    keys = kv.list().result()
    return {key: read.result().value for key, read in zip(keys, [*map(kv.read, keys)], strict=True)}


def versions(spec):
    return tl.ocdbt.log(spec)["total"]
