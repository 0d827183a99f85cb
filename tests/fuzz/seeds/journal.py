"""Commits that stopped before and after they took effect. The fuzzer adds the checksums."""

from . import bundle

ID = "0123456789abcdef"


def seeds(folder):
    for top, below in ("--", "CC", "C^", "-^"):
        files = {"a/0": b"old", "a/1": b"old", f".{ID}.__lock": b""}
        files |= {
            f"a/0.{ID}.__lock": b"new",
            f"a/1.{ID}.gone.__lock": b"",
            f"b/c/0.{ID}.__lock": b"new",
        }
        for place, state in (("", top), ("a/", below), ("b/", below), ("b/c/", below)):
            journal = f"tensorlith journal 1\n{state} 00000000\n{ID}\n=/\0+/b/\0"
            files[f"{place}.tensorlith.__lock"] = journal.encode()
        yield bundle(files)
