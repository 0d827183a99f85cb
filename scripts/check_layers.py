"""Checks that each folder includes only from the layers below it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = [
    "tensorlith",
    "base",
    "kernel",
    "index",
    "compress",
    "net",
    "kv",
    "codec",
    "array",
    "format",
    "view",
    "open",
    "job",
]
FRONTS = ["cli", "python/native", "examples"]


def includes(file: Path) -> list[str]:
    return re.findall(r'^\s*#\s*include\s*["<]([^">]+)[">]', file.read_text(), re.MULTILINE)


def crossings(root: Path) -> Iterator[str]:
    for file in [*root.glob("include/*/*.h"), *root.glob("src/*/*.[ch]")]:
        own = file.parent.name
        if own not in LAYERS:
            yield f"{file}: {own}/ is not a layer"
            continue
        for name in includes(file):
            if name.split("/")[0] in ["..", *LAYERS[LAYERS.index(own) + 1 :]]:
                yield f"{file}: {own}/ may not include {name}"
            if name.endswith("intrin.h") and own != "kernel":
                yield f"{file}: SIMD belongs in kernel/"
    for front in FRONTS:
        for file in root.glob(f"{front}/*.[ch]"):
            for name in includes(file):
                if name.split("/")[0] in ["..", *LAYERS[1:]]:
                    yield f"{file}: a front may use only the public headers, not {name}"


if __name__ == "__main__":
    found = list(crossings(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1]))
    print("\n".join(found) or "The layers hold.")
    sys.exit(bool(found))
