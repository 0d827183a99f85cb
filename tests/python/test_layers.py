"""The checks of the source tree: layers, system calls, and the names of formats and stores."""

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


@pytest.mark.parametrize("folder", ["kv", "../cli", "../python/native"])
def test_nothing_outside_the_platform_needs_linux(tmp_path, folder):
    source = '#include <endian.h>\nlong double f(void) { return mempcpy(a, "/proc/self", 1); }\n'
    refused = check(tmp_path, folder, source).stdout
    for named in "<endian.h>", "long double", "mempcpy", "/proc/":
        assert f"{named} is not portable" in refused
    assert check(tmp_path / "inside", "platform/linux", source).returncode == 0


def test_comments_texts_and_members_are_no_calls(tmp_path):
    source = '/* Like open(). */\nint f(void) { return ops->read("stat()") + tl_os_close(fd); }\n'
    assert check(tmp_path, "kv", source).returncode == 0


def check_names(root, file, source):
    for folder in "formats/n5", "formats/zarr", "stores/zip":
        (root / "src" / folder).mkdir(parents=True)
    path = root / "src" / file
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(source)
    command = [sys.executable, ROOT / "scripts/check_names.py", root]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("source", "owner"),
    [
        ('#include "formats/n5/block.h"\n', "formats/n5"),
        ("bool f(void) { return format == &tl_n5; }\n", "formats/n5"),
        ('const char *key = "/*" ".zarray";\n', "formats/zarr"),
        ('bool f(void) { return tl_ends_with(path, ".zip"); }\n', "stores/zip"),
    ],
)
def test_only_its_folder_and_the_registry_name_a_format_or_store(tmp_path, source, owner):
    refused = check_names(tmp_path / "core", "ops/sample.c", source)
    assert refused.returncode == 1
    assert f"src/ops/sample.c:1: only {owner}/" in refused.stdout
    assert check_names(tmp_path / "own", f"{owner}/ops/sample.c", source).returncode == 0
    assert check_names(tmp_path / "registry", "spec/registry/rows.c", source).returncode == 0


def test_comments_and_longer_words_name_nothing(tmp_path):
    source = "/* As in a zip archive. */\nint gzip, n50;\n"
    assert check_names(tmp_path, "ops/sample.c", source).returncode == 0


def test_only_the_ops_folder_of_a_store_may_use_jobs(tmp_path):
    source = '#include "ops/job.h"\n'
    assert check(tmp_path / "plain", "stores/zip", source).returncode == 1
    assert check(tmp_path / "ops", "stores/zip/ops", source).returncode == 0
    source = '#include "stores/zip/ops/jobs.h"\n'
    assert check(tmp_path / "below", "spec/registry", source).returncode == 1
