"""Checks that each folder includes only from lower layers, and only platform/ calls the system."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePath

# A layer is a folder of src/ with all the folders in it.
LAYERS = [
    "tensorlith",
    "platform",
    "util",
    "json",
    "dtype",
    "memory",
    "runtime",
    "kernel",
    "index",
    "compress",
    "net",
    "kv",
    "stores",
    "codec",
    "array",
    "formats",
    "view",
    "spec",
    "group",
    "ops",
]
FRONTS = ["cli", "python/native", "examples"]

# Each store and each format has a folder, and includes no other's but for these.
BUILDS_ON = {
    "stores": {"kerchunk": ["refs"], "zip": ["file"]},
    "formats": {"n5": ["zarr"], "npy": ["zarr"], "safetensors": ["zarr"]},
}

SYSTEM_HEADER = re.compile(
    r"(sys|linux|net|netinet|arpa)/.*|(dirent|dlfcn|fcntl|glob|grp|netdb|poll|pthread|pwd|sched"
    r"|semaphore|signal|spawn|threads|unistd|utime|windows)\.h"
)
# These can be declared without such a header: by <stdio.h>, <stdlib.h>, <time.h> or a dependency.
SYSTEM_CALL = re.compile(
    r"(?<![\w.>])(f?open|close|p?read|p?write|[fl]?stat|fcntl|poll|select|socket|mkdir|unlink"
    r"|rename(at2?)?|remove|realpath|mk[od]?s?temps?|tmpfile|popen|system|fork|time|clock_gettime"
    r"|nanosleep|u?sleep|sysconf|sched_\w+|pthread_\w+)\("
)
COMMENT_OR_TEXT = re.compile(r"""/\*.*?\*/|"(\\.|[^"\\])*"|'(\\.|[^'\\])*[']""", re.DOTALL)


def includes(file: Path) -> list[str]:
    return re.findall(r'^\s*#\s*include\s*["<]([^">]+)[">]', file.read_text(), re.MULTILINE)


def layer_of(folders: tuple[str, ...]) -> str:
    """What jobs need of one store or format lies in a subfolder ops/ of its own."""
    return "ops" if folders[0] in BUILDS_ON and "ops" in folders else folders[0]


def may_include(own: tuple[str, ...], other: tuple[str, ...]) -> bool:
    """Both are the folders of a path under src/ or include/."""
    if other and layer_of(other) in ["..", *LAYERS[LAYERS.index(layer_of(own)) + 1 :]]:
        return False
    if own[0] in BUILDS_ON and other[:1] == own[:1] and len(other) > 1:
        return len(own) > 1 and other[1] in [own[1], *BUILDS_ON[own[0]].get(own[1], [])]
    return True


def uses_of_the_system(file: Path) -> list[str]:
    text = file.read_text()
    headers = re.findall(r"^\s*#\s*include\s*<([^>]+)>", text, re.MULTILINE)
    calls = {f"{call[1]}()" for call in SYSTEM_CALL.finditer(COMMENT_OR_TEXT.sub(" ", text))}
    return [f"<{name}>" for name in headers if SYSTEM_HEADER.fullmatch(name)] + sorted(calls)


def crossings(root: Path) -> Iterator[str]:
    for top in root / "include", root / "src":
        for file in sorted(top.rglob("*.[ch]")):
            own = file.parent.relative_to(top).parts
            if not own or own[0] not in LAYERS:
                yield f"{file}: it lies in no layer"
                continue
            for name in includes(file):
                if not may_include(own, PurePath(name).parent.parts):
                    yield f"{file}: {'/'.join(own)}/ may not include {name}"
                if name.endswith("intrin.h") and own[0] != "kernel":
                    yield f"{file}: SIMD belongs in kernel/"
            if own[0] != "platform":
                for use in uses_of_the_system(file):
                    yield f"{file}: {use} belongs in platform/"
    for front in FRONTS:
        for file in root.glob(f"{front}/**/*.[ch]"):
            for name in includes(file):
                if name.split("/")[0] in ["..", *LAYERS[1:]]:
                    yield f"{file}: a front may use only the public headers, not {name}"


if __name__ == "__main__":
    found = list(crossings(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1]))
    print("\n".join(found) or "The layers hold.")
    sys.exit(bool(found))
