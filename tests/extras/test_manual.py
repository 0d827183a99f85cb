"""The examples of the manual that need PyTorch, Orbax or Beam."""

import os

import pytest
from manual import PAGES, blocks_of, program_of
from support import COMMAND, run_python


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "py" in dict(blocks_of(page))], ids=lambda page: page.stem
)
def test_examples(page, tmp_path):
    environment = os.environ | {"PATH": f"{COMMAND.parent}:{os.environ['PATH']}"}
    done = run_python(program_of(page, extras=True), cwd=tmp_path, env=environment)
    assert done.returncode == 0, done.stderr
