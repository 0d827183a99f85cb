"""Small databases with trees of several levels."""

import tensorlith as ts

from . import bundle, keys_of

SMALL = {"max_decoded_node_bytes": 150, "max_inline_value_bytes": 4, "version_tree_arity_log2": 1}


def seeds(folder):
    plain = {**SMALL, "compression": None}
    for config in (plain, SMALL, {**plain, "manifest_kind": "numbered"}, {"compression": None}):
        store = ts.KvStore.open({"driver": "ocdbt", "base": "memory://", "config": config}).result()
        for version in range(5):
            with ts.Transaction(atomic=True) as transaction:
                for key in range(version, 20, 5):
                    store.with_transaction(transaction)[f"key{key}"] = b"v" * key
            yield bundle(keys_of(store.base))
