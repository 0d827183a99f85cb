"""Helpers for the tests of N5 and of precomputed volumes."""


def hashed(preshift_bits, minishard_bits, shard_bits, **more):
    bits = {"preshift_bits": preshift_bits, "minishard_bits": minishard_bits}
    kind = {"@type": "neuroglancer_uint64_sharded_v1", "hash": "identity"}
    return {**kind, **bits, "shard_bits": shard_bits, **more}


def described(array):
    return array.spec().to_json(), array.spec(minimal_spec=True).to_json(), array.schema.to_json()
