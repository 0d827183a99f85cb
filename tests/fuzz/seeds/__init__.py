"""Each module's `seeds(folder)` yields inputs for the fuzzer of its name; `folder` is scratch."""


def bundle(files, head=b""):
    """Joins a mapping of names to bytes into one input, as bundle.c splits it."""
    return head + b"".join(b"\n--8<-- %s\n%s" % (k.encode(), v) for k, v in files.items())


def files_in(folder):
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}
