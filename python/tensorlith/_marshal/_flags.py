"""The flag values of the C headers."""

(
    READ,
    WRITE,
    OPEN,
    CREATE,
    DELETE_EXISTING,
    ASSUME_METADATA,
    ASSUME_CACHED_METADATA,
    BOUND_CONTEXT,
    IGNORE_CONSOLIDATED,
    SAFE,
) = (1 << bit for bit in range(10))
OF_KVSTORE, WITH_DEFAULTS, MINIMAL, WITH_CONTEXT = (1 << bit for bit in range(4))


def pack(*switches: object) -> int:
    """The number whose bits, from the lowest, are these truth values."""
    return sum(1 << bit for bit, on in enumerate(switches) if on)
