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
    "xml",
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
    "stores": {"icechunk": ["refs"], "kerchunk": ["refs"], "zip": ["file"]},
    "formats": {
        "dcp": ["torch"],
        "npz": ["npy", "zipped"],
        "orbax": ["zarr"],
        "torch": ["zarr", "zipped"],
        "n5": ["zarr"],
        "npy": ["zarr"],
        "safetensors": ["zarr"],
    },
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
# What macOS lacks, with what takes its place. The fronts may use POSIX, but none of these.
UNPORTABLE = {
    r"mempcpy|memrchr": "platform/bytes.h",
    r"long double": "dtype/real.h",
    r"__linux__|__GLIBC__|__APPLE__|strchrnul|rawmemchr|qsort_r|strverscmp|secure_getenv"
    r"|reallocarray|explicit_bzero|malloc_(trim|usable_size)|(le|be)\d\dtoh|hto(le|be)\d\d"
    r"|pthread_\w+_np|pthread_(condattr_setclock|spin_\w+|barrier_\w+)|sem_(init|timedwait)"
    r"|pipe2|accept4|syscall|prctl|mremap|renameat2|getrandom|eventfd|epoll_\w+|sched_\w+affinity"
    r"|posix_fadvise|O_(TMPFILE|DIRECT|PATH)|st_[amc]tim": "platform/",
}
UNPORTABLE_HEADER = re.compile(
    r"linux/.*|(byteswap|endian|error|malloc|sys/(epoll|eventfd|prctl|statfs|syscall|vfs))\.h"
)
POSIX_TYPE = re.compile(r"\b(?:ssize|off|pid|mode|[ug]id|dev|ino|pthread\w*)_t\b")
LINUX_PATH = re.compile(r"""["'](/(proc|sys)/)""")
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


def unportable_uses(file: Path) -> Iterator[str]:
    text = file.read_text()
    for path in LINUX_PATH.finditer(text):
        yield f"{file}: {path[1]} is not portable; use platform/"
    if file.suffix == ".py":
        return
    for name in filter(UNPORTABLE_HEADER.fullmatch, includes(file)):
        yield f"{file}: <{name}> is not portable; use platform/"
    code = COMMENT_OR_TEXT.sub(" ", text)
    for pattern, remedy in UNPORTABLE.items():
        for name in sorted({use[0] for use in re.finditer(rf"\b({pattern})\b", code)}):
            yield f"{file}: {name} is not portable; use {remedy}"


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
                yield from unportable_uses(file)
            if own[0] == "tensorlith":
                for name in sorted(
                    set(POSIX_TYPE.findall(COMMENT_OR_TEXT.sub(" ", file.read_text())))
                ):
                    yield f"{file}: {name} is POSIX's, and so no type for a public header"
    for file in root.glob("python/tensorlith/**/*.py"):
        yield from unportable_uses(file)
    for front in FRONTS:
        for file in root.glob(f"{front}/**/*.[ch]"):
            yield from unportable_uses(file)
            for name in includes(file):
                if name.split("/")[0] in ["..", *LAYERS[1:]]:
                    yield f"{file}: a front may use only the public headers, not {name}"


if __name__ == "__main__":
    found = list(crossings(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1]))
    print("\n".join(found) or "The layers hold.")
    sys.exit(bool(found))
