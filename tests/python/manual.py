"""Turns the examples of a page of the manual into one program."""

import re

from support import COMMAND, ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
LIBRARY = ["-I", f"{ROOT}/include", "-L", str(COMMAND.parent), f"-Wl,-rpath,{COMMAND.parent}"]
INTERNAL = ["cc", "-xc", "-fsyntax-only", "-Werror", f"-I{ROOT}/include", f"-I{ROOT}/src", "-"]


def blocks_of(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.M)


def program_of(page, extras=False):
    """The blocks in order. Those marked `py` need a framework, and run only with `extras`.

    A `text` block right after an `sh` or `c` block is part of what that prints. A `console` block
    installs something, as scripts/check_installs.sh does, or only shows what the output is like.
    A `c` block that starts by naming a file in src/ is only compiled.
    """
    lines = ["import json as _json, pathlib as _paths, subprocess as _run"]
    for kind, text in blocks_of(page):
        assert kind in ("python", "py", "sh", "c", "json", "text", "console"), (page, text)
        if kind == "python" or (kind == "py" and extras):
            lines.append(text)
        elif kind == "sh":
            lines.append(f"_printed = _run.check_output(['bash', '-ec', {text!r}], text=True)")
        elif kind == "c" and text.startswith("/* src/"):
            lines.append(f"_run.run({INTERNAL!r}, input={text!r}, text=True, check=True)")
        elif kind == "c":
            lines.append(f"_paths.Path('main.c').write_text({text!r})")
            lines.append(f"_run.check_call({['cc', 'main.c', *LIBRARY, '-ltensorlith']!r})")
            lines.append("_printed = _run.check_output('./a.out', text=True)")
        elif kind == "json":
            lines.append(f"_shown = _json.loads({text!r})")
        elif kind == "text" and f"```\n\n```text\n{text}" in page.read_text():
            lines.append(f"assert {text!r} in _printed, _printed")
    return "\n".join(lines)
