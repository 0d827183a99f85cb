"""Adds to an unpacked wheel the libraries that it needs, from the conda environment running this.

auditwheel would rename only their files. Their symbols are renamed too, because the dynamic linker
looks first among all that was loaded with RTLD_GLOBAL, where another zstd or OpenSSL may lie.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.hash import ELFHashTable

HERE = Path(__file__).parent
ENVIRONMENT = Path(sys.prefix)
# Every manylinux system has this one, and a process must have a single unwinder.
LEFT_TO_THE_HOST = {"libgcc_s.so.1"}
# Replaces the environment's path, under which libraries look for settings, certificates and
# plug-ins. Nobody can make a file below it.
NOWHERE = b"/dev/null"


def run(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def needed_by(file: Path) -> list[str]:
    return run("patchelf", "--print-needed", file).split()


def exported_by(file: Path) -> set[str]:
    with file.open("rb") as stream:
        symbols = ELFFile(stream).get_section_by_name(".dynsym").iter_symbols()
        # The absolute ones are the names of versions.
        return {s.name for s in symbols if s.name and isinstance(s["st_shndx"], int)}


def fetch(name: str, target: Path) -> Path | None:
    """Copies a library and returns where from, or builds its stand-in."""
    stand_in = HERE / "stand_ins" / re.sub(r"^lib(.*)\.so.*", r"\1.c", name)
    if not stand_in.exists():
        source = (ENVIRONMENT / "lib" / name).resolve()
        shutil.copy(source, target)
        return source
    versions = stand_in.with_suffix(".map")
    flags = [f"-Wl,--version-script={versions}"] if versions.exists() else []
    run("cc", "-O2", "-shared", "-fPIC", f"-Wl,-soname,{name}", *flags, stand_in, "-o", target)
    return None


def forget_environment(file: Path) -> None:
    def replace(text: re.Match[bytes]) -> bytes:
        return text[0].replace(bytes(ENVIRONMENT), NOWHERE).ljust(len(text[0]), b"\0")

    file.write_bytes(re.sub(re.escape(bytes(ENVIRONMENT)) + rb"[^\0]*", replace, file.read_bytes()))


def rename_cxx_versions(file: Path) -> None:
    """auditwheel takes a need for GLIBCXX_3.4.29 as a need for the host's libstdc++, not ours."""
    with file.open("r+b") as stream:
        elf = ELFFile(stream)
        sections = map(elf.get_section_by_name, (".dynstr", ".gnu.version_d", ".gnu.version_r"))
        (start, names), *tables = ((s["sh_offset"], bytearray(s.data())) for s in sections if s)
        for found in re.finditer(rb"(?<=\0)(GLIBCXX|CXXABI)_\d[^\0]*", bytes(names)):
            renamed = names[found.start() : found.end()] = b"TL" + found[0][2:]
            old, new = (ELFHashTable.elf_hash(n).to_bytes(4, "little") for n in (found[0], renamed))
            for _, table in tables:
                table[:] = table.replace(old, new)
        for offset, data in (start, names), *tables:
            stream.seek(offset)
            stream.write(data)


def write_notices(sources: set[Path], folder: Path) -> None:
    pins = (HERE / "pins.txt").read_text().split()
    packages = [json.loads(path.read_text()) for path in ENVIRONMENT.glob("conda-meta/*.json")]
    lines = [(HERE / "notice.txt").read_text()]
    for package in sorted(packages, key=lambda package: package["name"]):
        if not sources & {ENVIRONMENT / file for file in package["files"]}:
            continue
        name, version = package["name"], package["version"]
        if f"{name}={version}" not in pins:
            sys.exit(f"{name}={version} would be bundled, but is not in packaging/pins.txt")
        lines.append(f"{name} {version} ({package['build']}): {package['license']}")
        texts = Path(package["link"]["source"]) / "info/licenses"
        if name == "libstdcxx":
            # It comes with only its exception to the GPL. binutils has the GPL itself.
            texts = ENVIRONMENT / "share/licenses/libstdc++"
            linker = next(p for p in packages if p["name"].startswith("ld_impl"))
            (folder / name).mkdir(parents=True)
            shutil.copy(Path(linker["link"]["source"]) / "info/licenses/COPYING3", folder / name)
        shutil.copytree(texts, folder / name, dirs_exist_ok=True)
    (folder / "README.txt").write_text("\n".join(lines) + "\n")


def main(wheel: Path, prefix: str, on_first_use: list[str]) -> None:
    package = wheel / "tensorlith"
    folder = package / "lib"
    ours = [folder / "libtensorlith.so", package / "_native.abi3.so", package / "bin/tensorlith"]
    wanted = [name for file in ours for name in needed_by(file)]
    for name in on_first_use:
        wanted.append(run("patchelf", "--print-soname", ENVIRONMENT / f"lib/lib{name}.so").strip())

    bundled: dict[str, Path] = {}
    sources = set()
    while wanted:
        name = wanted.pop()
        if name in bundled or name in LEFT_TO_THE_HOST or not (ENVIRONMENT / "lib" / name).exists():
            continue
        bundled[name] = folder / name.replace("lib", f"lib{prefix}", 1)
        sources.add(fetch(name, bundled[name]))
        wanted += needed_by(bundled[name])

    symbols = set().union(*map(exported_by, bundled.values()))
    with tempfile.NamedTemporaryFile("w") as renames:
        print(*(f"{name} {prefix}{name}" for name in sorted(symbols)), sep="\n", file=renames)
        renames.flush()
        for file in *ours, *bundled.values():
            run("strip", "--strip-unneeded", file)
            path = f"$ORIGIN/{os.path.relpath(folder, file.parent)}".removesuffix("/.")
            run("patchelf", "--force-rpath", "--set-rpath", path, file)
            forget_environment(file)
            rename_cxx_versions(file)
            if file not in ours:
                run("patchelf", "--set-soname", file.name, file)
            for name in sorted(bundled.keys() & needed_by(file)):
                run("patchelf", "--replace-needed", name, bundled[name].name, file)
            run("patchelf", "--rename-dynamic-symbols", renames.name, file)

    write_notices(sources - {None}, next(wheel.glob("*.dist-info")) / "licenses/bundled")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
