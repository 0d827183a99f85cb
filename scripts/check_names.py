"""Checks that no code outside the folder of a format or a store, and the registry, names it.

Includes, identifiers and strings count. Comments do not, since an example helps their reader.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from check_layers import BUILDS_ON, COMMENT_OR_TEXT

# util/limits.c is the table of the limits that users set, under the names that they know.
REGISTRY = ("spec/registry/", "ops/registry.c", "util/limits.c")
SHARED = ["stores/refs"]  # An extension point, on which formats build.
DEFINED_OVER = {  # Their own specifications name it.
    "formats/zarr": ["formats/tiff/geotiff.c", "stores/icechunk/"],
    "stores/ocdbt": ["formats/orbax/"],
    "stores/zip": ["formats/npz/", "formats/torch/", "formats/zipped/"],
}

# A folder is known by its own name, unless that is a common word or it has more.
OTHER_NAMES = {
    "formats/image": r"tl_(bmp|jpeg|png|webp)_format",
    "formats/n5": r"n5(?!_default)|attributes\.json",
    "formats/precomputed": r"precomputed|neuroglancer",
    "formats/zarr": r"(nc|geo)?zarr[23]?|z(array|group|attrs|metadata)",
    "stores/file": r"tl_file_(store|kv)",
    "stores/memory": r"tl_memory_store",
    "stores/plugin": r"tl_plugin_store",
    "stores/remote": r"tl_(http|s3|gcs|azure|hf)_store|(s3|gs|az|hf)(?=://)",
}


def without_comments(text: str) -> str:
    def blank(match: re.Match[str]) -> str:
        return "\n" * match[0].count("\n") if match[0].startswith("/*") else match[0]

    return COMMENT_OR_TEXT.sub(blank, text)


def may_name(file: str, folder: str) -> bool:
    """Both are paths under src/."""
    kind, name = folder.split("/")
    users = [f"{kind}/{user}/" for user, bases in BUILDS_ON[kind].items() if name in bases]
    users += DEFINED_OVER.get(folder, [])
    return folder in SHARED or file.startswith((f"{folder}/", *REGISTRY, *users))


def mentions(src: Path) -> Iterator[str]:
    patterns = {}
    for kind in BUILDS_ON:
        for path in sorted(src.glob(f"{kind}/*/")):
            folder = f"{kind}/{path.name}"
            words = OTHER_NAMES.get(folder, path.name)
            patterns[folder] = re.compile(rf'"{folder}/|(?<![a-z0-9])({words})(?![a-z0-9])', re.I)
    for file in sorted(src.rglob("*.[ch]")):
        own, code = file.relative_to(src).as_posix(), without_comments(file.read_text())
        for folder, pattern in patterns.items():
            if not may_name(own, folder):
                for line in sorted({code.count("\n", 0, m.end()) for m in pattern.finditer(code)}):
                    yield f"src/{own}:{line + 1}: only {folder}/ and the registry may name it"


if __name__ == "__main__":
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1]
    found = list(mentions(root / "src"))
    print("\n".join(found) or "Formats and stores are named only in their folders.")
    sys.exit(bool(found))
