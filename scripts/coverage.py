"""Sums up the line coverage of the C library in a build that was compiled with --coverage."""

import argparse
import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

SOURCES = Path(__file__).resolve().parents[1] / "src"
TARGET = 90


def read_lines(build: Path) -> dict[Path, dict[int, bool]]:
    """For each file, whether each line ran. A header's line counts once, wherever it is used."""
    notes = sorted((build / "CMakeFiles/tensorlith_objects.dir").rglob("*.gcno"))
    command = ["gcov", "--json-format", "--stdout", *map(str, notes)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    files: dict[Path, dict[int, bool]] = defaultdict(lambda: defaultdict(bool))
    for report in output.splitlines():
        for file in json.loads(report)["files"]:
            path = (build / file["file"]).resolve()
            for line in file["lines"] if path.is_relative_to(SOURCES) else ():
                files[path][line["line_number"]] |= line["count"] > 0
    return files


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--missed", action="store_true", help="print each line that did not run")
    args = parser.parse_args()
    layers: dict[str, list[bool]] = defaultdict(list)
    for path, lines in sorted(read_lines(args.build).items()):
        layers[path.parent.name] += lines.values()
        text = path.read_text().splitlines()
        for number in sorted(n for n, ran in lines.items() if args.missed and not ran):
            print(f"{path.relative_to(SOURCES.parent)}:{number}: {text[number - 1].strip()}")
    layers["all"] = [ran for layer in layers.values() for ran in layer]
    for name, ran in layers.items():
        print(f"{name:10} {100 * sum(ran) / len(ran):5.1f}% of {len(ran):,} lines")
    return 100 * sum(layers["all"]) < TARGET * len(layers["all"])


if __name__ == "__main__":
    sys.exit(main())
