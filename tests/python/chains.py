"""Random chains of indexing and views, as Python source that runs against either library."""

import numpy as np

METHODS = ["stride", "mean", "min", "max", "median", "mode"]
TYPES = ["uint8", "int16", "int32", "int64", "uint64", "float32", "float64"]
LABELS = ["x", "y", "z", "t", ""]


def mostly(rng):
    return rng.random() < 0.96


def position(rng, dim):
    lower, upper = max(dim.inclusive_min, -20), min(dim.exclusive_max, 20)
    return (
        rng.randrange(lower, upper)
        if lower < upper and mostly(rng)
        else rng.randint(lower - 2, max(upper, lower) + 1)
    )


def slice_term(rng, dim):
    step = rng.choice([None, None, None, 1, 2, 3, -1, -2]) if mostly(rng) else 0
    ends = sorted([position(rng, dim), position(rng, dim)], reverse=(step or 1) < 0)
    ends[1] += rng.choice([0, 1, 1]) * (-1 if (step or 1) < 0 else 1)
    ends = [None if rng.random() < 0.3 else end for end in ends]
    # TensorStore loses the one end that is given if the bound on that side is implicit.
    if (
        (step or 1) < 0
        and ends.count(None) == 1
        and (dim.implicit_upper if ends[1] is None else dim.implicit_lower)
    ):
        ends = [None, None]
    return ":".join("" if part is None else str(part) for part in (*ends, step))


def index_terms(rng, dims, new_axes=True, complete=False):
    terms, joint, d = [], rng.choice([(), (1,), (2,), (3,), (3,), (2, 3), (0,)]), 0
    has_ellipsis = False
    while d < len(dims) and (complete or rng.random() < 0.85):
        kind = rng.choices(
            ["slice", "int", "array", "mask", "new", "...", "bool"],
            [9, 3, 4, 1.5, new_axes, 1, 0.2],
        )[0]
        if kind == "slice":
            terms.append(slice_term(rng, dims[d]))
        elif kind == "int":
            terms.append(str(position(rng, dims[d])))
        elif kind == "array":
            shape = [
                n if rng.random() < 0.8 else 1 for n in joint[rng.randrange(2) * (len(joint) > 1) :]
            ]
            values = [position(rng, dims[d]) for _ in range(int(np.prod(shape)))]
            terms.append(f"np.array({values}, int).reshape({shape})")
        elif kind == "mask":
            shape = [
                max(1, min(dim.exclusive_max, 4)) for dim in dims[d : d + rng.choice([1, 1, 2])]
            ]
            values = [rng.random() < 0.6 for _ in range(int(np.prod(shape)))]
            terms.append(f"np.array({values}).reshape({shape})")
            d += len(shape) - 1
        elif kind == "..." and not has_ellipsis:
            terms.append("...")
            has_ellipsis = True
            d += rng.randint(0, len(dims) - d)
            complete = True
        elif kind != "...":
            terms.append("None" if kind == "new" else str(mostly(rng)))
        d += kind in ("slice", "int", "array", "mask")
    return "".join(f"{term}, " for term in terms) or "()"


def selection(rng, domain):
    chosen = rng.sample(range(domain.rank), rng.randint(min(1, domain.rank), domain.rank))
    if rng.random() < 0.2:
        span = rng.choice([np.s_[:], np.s_[::-1], np.s_[1:], np.s_[:-1], np.s_[::2], np.s_[-1:]])
        return f"ts.d[{span}]", list(range(domain.rank))[span]
    names = [
        repr(domain.labels[d])
        if domain.labels[d] and rng.random() < 0.5
        else str(d - rng.randrange(2) * domain.rank)
        for d in chosen
    ]
    if not mostly(rng):
        names.append(rng.choice(["'w'", names[0] if names else "9", "9"]))
    return f"ts.d[{', '.join(names) or '()'}]", chosen


def per_dimension(rng, count, choices):
    return (
        rng.choice(choices)
        if rng.random() < 0.5
        else [rng.choice(choices) for _ in range(count + (not mostly(rng)))]
    )


def operation(rng, rank, count):
    kind = rng.choice(
        [
            "translate_to",
            "translate_by",
            "translate_backward_by",
            "stride",
            "transpose",
            "diagonal",
            "label",
            "mark",
        ]
    )
    if kind.startswith("translate"):
        return f".{kind}[{per_dimension(rng, count, [None, 0, 0, 1, -3, 4])}]"
    if kind == "stride":
        return f".stride[{per_dimension(rng, count, [1, 2, 3, -1, -2])}]"
    if kind == "transpose":
        targets = rng.sample(range(rank), min(count, rank))
        return f".transpose[{rng.choice([0, -1, 1, targets, targets, 'slice(None)'])}]"
    if kind == "label":
        return f".label[{(rng.sample(LABELS, min(count, 5)) + [''] * count)[:count]}]"
    if kind == "mark":
        flags = rng.choice(["False", "False", "True", ":True", "False:", "True:False"])
        return f".mark_bounds_implicit[{flags}]"
    return ".diagonal"


def expression(rng, domain):
    text, chosen = selection(rng, domain)
    draw = rng.random()
    if draw < 0.35:
        dims = [domain[d] for d in chosen]
        text += (
            f"{rng.choice(['', '', '.oindex', '.vindex'])}[{index_terms(rng, dims, False, True)}]"
        )
    elif draw < 0.45 and chosen:
        text += f"[{rng.choice([position(rng, domain[chosen[0]]), '::2', '::-1', ':'])}]"
    elif draw < 0.55:
        text = f"ts.d[{rng.choice(['0', '-1', '0, -1', '1', ':2', '-2:'])}][None]"
    else:
        text += operation(rng, domain.rank, len(chosen))
    if rng.random() < 0.4:
        text += rng.choice(
            [".translate_to[0]", ".translate_by[2]", ".transpose[0]", ".transpose[-1]", ".diagonal"]
        )
    return text


def sub_domain(rng, domain):
    dims = [dim for dim in domain if rng.random() < 0.9 or not dim.label]
    bounds = [sorted([position(rng, dim), position(rng, dim)]) for dim in dims]
    labels = (
        [dim.label for dim in dims]
        if rng.random() < 0.7
        else rng.sample(LABELS * 2, len(dims))
        if len(dims) < 9
        else None
    )
    lower, upper = [b[0] for b in bounds], [b[1] for b in bounds]
    return f"ts.IndexDomain(inclusive_min={lower}, inclusive_max={upper}, labels={labels})"


def next_step(rng, domain):
    """An expression that makes a view of `x`, which has this domain."""
    draw = rng.random()
    if draw < 0.30:
        return f"x{rng.choice(['', '', '.oindex', '.vindex'])}[{index_terms(rng, list(domain))}]"
    if draw < 0.66:
        return f"x[{expression(rng, domain)}]"
    if draw < 0.71:
        return f"x[{sub_domain(rng, domain)}]"
    if draw < 0.75:
        return f"x[ts.IndexTransform(x.domain)[{expression(rng, domain)}]]"
    if draw < 0.80:
        order = rng.sample(range(domain.rank), domain.rank)
        return rng.choice(
            ["x.T", f"x.transpose({order})", "x.translate_to[0]", "x.translate_by[-2]"]
        )
    if draw < 0.86:
        return f"x.astype({rng.choice(TYPES)!r})"
    if draw < 0.93:
        factors = [rng.choice([1, 2, 2, 3, 4]) for _ in domain]
        return f"ts.downsample(x, {factors}, {rng.choice(METHODS)!r})"
    axis = rng.randrange(-domain.rank, domain.rank) if domain.rank else 0
    other = "ts.array(np.full(x.shape, 9, x.dtype.numpy_dtype)).translate_to[x.origin]"
    return rng.choice(
        [
            f"ts.stack([x, {other}], {axis})",
            f"ts.concat([{other}, x], {axis})",
            f"ts.overlay([x, {other}[ts.d[{axis}].translate_by[{rng.randint(-3, 3)}]]])",
        ]
    )


def first_step(rng):
    """An expression that makes an array of `values`, and those values."""
    shape = [rng.randint(1, 7) for _ in range(rng.choice([0, 1, 2, 2, 3, 3, 4]))]
    values = np.array(
        [rng.randint(0, 9) * 11 for _ in range(int(np.prod(shape)))], rng.choice(TYPES)
    ).reshape(shape)
    if rng.random() < 0.25:
        return "ts.array(values.copy())", values
    read = [rng.randint(1, 3) for _ in shape]
    write = [n * rng.choice([1, 1, 2]) for n in read]
    order = rng.sample(range(len(shape)), len(shape))
    labels = rng.sample(LABELS, len(shape)) if rng.random() < 0.6 else None
    layout = f"read_chunk_shape={read}, write_chunk_shape={write}, inner_order={order}"
    options = f"domain=ts.IndexDomain(shape={shape}, labels={labels}), dtype=values.dtype"
    options += f", chunk_layout=ts.ChunkLayout({layout})"
    spec = "{'driver': 'zarr3', 'kvstore': 'memory://'}"
    return f"filled(ts.open({spec}, create=True, {options}).result(), values)", values
