"""The layer check keeps system calls in src/platform/."""

import subprocess
import sys

import pytest
from support import ROOT


def check(root, folder, source):
    file = root / "src" / folder / "sample.c"
    file.parent.mkdir(parents=True)
    file.write_text(source)
    command = [sys.executable, ROOT / "scripts/check_layers.py", root]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("#include <unistd.h>\n", "<unistd.h>"),
        ("#include <sys/stat.h>\n", "<sys/stat.h>"),
        ("#include <stdio.h>\nint f(void) { return rename(a, b); }\n", "rename()"),
        ('int f(void) { return c == \'"\' && close(fd) && *""; }\n', "close()"),
    ],
)
def test_only_the_platform_may_call_the_system(tmp_path, source, named):
    refused = check(tmp_path / "above", "kv", source)
    assert refused.returncode == 1
    assert f"{named} belongs in platform/" in refused.stdout
    assert check(tmp_path / "inside", "platform", source).returncode == 0


def test_comments_texts_and_members_are_no_calls(tmp_path):
    source = '/* Like open(). */\nint f(void) { return ops->read("stat()") + tl_os_close(fd); }\n'
    assert check(tmp_path, "kv", source).returncode == 0
