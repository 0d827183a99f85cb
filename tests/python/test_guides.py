"""The guides work as written."""

import os
import re

import pytest
from support import COMMAND, ROOT, run_python

GUIDES = sorted((ROOT / "docs/guides").glob("*.md"))


def program_of(page):
    """One Python program from a page's `python` and `sh` blocks, in order.

    A `text` block after an `sh` block is part of what that prints. `py` and `console` blocks need
    a cluster or a bucket, and are not run.
    """
    lines = ["import subprocess as _subprocess"]
    for kind, text in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.M):
        if kind == "python":
            lines.append(text)
        elif kind == "sh":
            lines.append(f"_printed = _subprocess.check_output(['sh', '-ec', {text!r}], text=True)")
        elif kind == "text":
            lines.append(f"assert {text!r} in _printed, _printed")
    return "\n".join(lines)


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_a_guide(page, tmp_path):
    environment = os.environ | {"PATH": f"{COMMAND.parent}:{os.environ['PATH']}"}
    done = run_python(program_of(page), cwd=tmp_path, env=environment)
    assert done.returncode == 0, done.stderr
    for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
        assert (page.parent / target).exists()
