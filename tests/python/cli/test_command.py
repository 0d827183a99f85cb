"""The manners of the `tensorlith` command: its parsing, help, statuses, progress and signals."""

import json
import re
import shlex
import shutil
import signal
import subprocess

import numpy as np
import pytest
import tensorlith as tl
import zarr
from mocks import CLOSED
from support import BYTES, COMMAND, ROOT, create, files, grid, ramp, spec_at
from terminals import Stalling, Terminal, output, run

COMMANDS = re.findall(r"^  (\w+)  +[A-Z]", output("--help"), re.MULTILINE)


def options_of(command):
    return re.findall(r"^  (?:-\w,|   ) (--[\w-]+)", output(command, "--help"), re.MULTILINE)


@pytest.fixture
def array(tmp_path):
    create(tmp_path / "a", [8, 1000], [1, 1000])[...] = ramp(8, 1000)
    return tmp_path / "a"


def test_copy_takes_the_layout_of_a_json_target(tmp_path):
    create(tmp_path / "a", [45, 30], [45, 1])[...] = ramp(45, 30)
    target = spec_at(
        tmp_path / "b", metadata={"chunk_grid": grid(1, 30), "codecs": [BYTES, "gzip"]}
    )
    assert run("copy", tmp_path / "a", json.dumps(target)).returncode == 0
    copy = zarr.open_array(tmp_path / "b")
    assert copy.chunks == (1, 30)
    np.testing.assert_array_equal(copy[...], ramp(45, 30))


def test_options_reach_the_job_in_every_spelling(tmp_path, array):
    words = ["--chunks=2,-1", "-s", "-4:", "--dtype", "int32", "--json", "--", array]
    report = json.loads(output("copy", *words, "-b", cwd=tmp_path))
    copy = zarr.open_array(tmp_path / "-b")
    assert (copy.chunks, report["arrays"][0]["shape"]) == ((2, 1000), [4, 1000])
    np.testing.assert_array_equal(copy[...], ramp(8, 1000, dtype="int32")[-4:], strict=True)
    assert output("cat", array, "-n2", "-s=0", "--separator", '"\\') == "1\n2\n"
    assert output("cat", array, "--limit", "2", "--separator", '"\\') == '1"\\2\n'


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "Usage"),
        ("frobnicate", "Unknown command: frobnicate\n"),
        ("cpoy a b", "Did you mean 'copy'?"),
        ("sl", "Did you mean 'ls'?"),
        ("convert a b", "Did you mean 'copy'?"),
        ("--verison", "Did you mean '--version'?"),
        ("--json info a", "must come before"),
        ("help cpy", "Did you mean 'copy'?"),
        ("info", "Expected: tensorlith info [OPTIONS] SOURCE"),
        ("diff a b c", "Expected"),
        ("show a", "SOURCE -o FILE"),
        ("copy a b --chunk=3", "Unknown option: --chunk. Did you mean '--chunks'?"),
        ("cat a -select 1", "Did you mean '--select'?"),
        ("copy a b --format zar3", "Did you mean 'zarr3'?"),
        ("copy a b --chunks", "--chunks needs a value"),
        ("copy a b --chunks 1 --chunks 2", "given twice"),
        ("copy a b --exclude x --exclude y", "Put commas between"),
        ("copy a b --overwrite=no", "takes no value"),
        ("cat a -n 1.5", "whole number"),
        ("cat a -n 99999999999999999999", "whole number"),
        ("diff a b --atol nan", "takes a number"),
        ("completion tcsh", "bash zsh fish"),
        ("\x1b[2J", "\\u001b[2J"),
        ("x" * 1000, "Unknown command"),
    ],
    ids=lambda value: value[:30],
)
def test_misuse(words, message):
    done = run(*words.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_each_kind_of_failure_has_its_status(tmp_path, array):
    def status(*words):
        done, as_json = run(*words, cwd=tmp_path), run(*words, "--json", cwd=tmp_path)
        report = json.loads(as_json.stdout)
        if "error" in report:
            assert done.stderr == f"tensorlith: {report['error']['message']}\n"
        assert as_json.returncode == done.returncode
        return done.returncode

    create(tmp_path / "other", [8, 1000], [8, 1000])
    assert status("cat", "a", "--select", "9") == 1
    assert status("info", "nowhere") == status("info", "@nowhere") == 3
    assert status("copy", "a", "other") == 4
    assert (status("diff", "a", "a"), status("diff", "a", "other")) == (0, 6)
    patience = json.dumps({"http_request_retries": {"max_retries": 1, "initial_delay": "1ms"}})
    assert status("info", f"http://{CLOSED}/a|zarr3", "--context", patience) == 8
    assert status("verify", "a") == 0
    (array / "c/3/0").write_bytes(b"x")
    assert status("verify", "a") == 5


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (
            "info scna.zarr/",
            3,
            "no array or group at local file \"scna.zarr/\". Did you mean 'scan.zarr'?\n",
        ),
        ("diff a ./scan.zar", 3, "Did you mean './scan.zarr'?\n"),
        ("ls elsewhere", 3, ': There is no array or group at local file "elsewhere/"\n'),
        ("copy a scan.zarr", 4, "Use --overwrite to replace it"),
        ("info scan.zarr/notes", 1, "tensorlith: Failed to detect format"),
        ("copy a b --memory lots", 2, "In the option --memory: "),
        ("copy a b --dtype uint8", 1, "Use --lossy to"),
        ("show a -o a.JPG", 1, 'should end in ".png"'),
        ("verify a --record --manifest scan.zarr/zarr.json", 5, "It is not a manifest"),
    ],
)
def test_errors_are_in_the_terms_of_the_command(tmp_path, array, words, status, message):
    create(tmp_path / "scan.zarr", [1], [1])
    (tmp_path / "scan.zarr/notes").write_text("no array")
    done = run(*words.split(), cwd=tmp_path)
    assert message in done.stderr
    assert done.returncode == status


def test_findings_are_listed(tmp_path, array):
    assert "no checksums" in output("verify", array)
    assert "Recorded a manifest" in output("verify", array, "--record")
    output("copy", array, tmp_path / "b")
    tl.open(tmp_path / "b").result()[2, 5] = 0
    assert run("diff", array, tmp_path / "b").stdout.splitlines() == [
        "1 of 8000 values differs",
        "  [2, 5]  2006 != 0",
        "  The largest difference is 2006, at [2, 5]  2006 != 0",
    ]
    (array / "c/3/0").write_bytes(b"x")
    (array / "c/4/0").unlink()
    lines = run("verify", array).stdout.splitlines()
    assert lines[0].startswith("damaged  c/3/0  [3:4, 0:1000]  ")
    assert "missing  c/4/0" in lines
    assert "against the manifest: 1 damaged, 1 missing" in lines[-1]


def test_a_loss_of_metadata_is_a_warning(tmp_path, array):
    tl.open(array).result().attrs["a\x1b"] = 1
    done = run("copy", array, tmp_path / "b.npy")
    assert (done.returncode, done.stdout) == (0, "")
    assert re.fullmatch(r"tensorlith: warning: [ -~]*attribute[ -~]*\n", done.stderr)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_spec_files_from_any_editor(tmp_path, encoding):
    create(tmp_path / "größe", [3], [3])[...] = 7
    text = json.dumps(spec_at(tmp_path / "größe"), indent=2, ensure_ascii=False)
    mark = "\ufeff" * (encoding == "utf-16-be")
    (tmp_path / "s.json").write_text(f"{mark}{text}\n", encoding, newline="\r\n")
    assert output("cat", "s.json", cwd=tmp_path) == output("cat", "@s.json", cwd=tmp_path)
    assert output("cat", "@/dev/stdin", input=text) == "7\n7\n7\n"


@pytest.mark.parametrize("data", [b'{"driver": }', b"", b"[]", b'{"a": 1}\0', b"\xff\xfe{"])
def test_a_bad_spec_file_is_named(tmp_path, data):
    (tmp_path / "s.json").write_bytes(data)
    done = run("info", "@s.json", cwd=tmp_path)
    assert (done.returncode, 'spec file "s.json"' in done.stderr) == (1, True)


def test_a_closed_pipe_ends_it_quietly_and_a_full_disk_does_not(tmp_path, array):
    create(tmp_path / "endless", [10**6, 10**6], [100, 100])
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([COMMAND, "cat", tmp_path / "endless"], **pipes) as process:
        assert process.stdout.read(4) == b"0\t0\t"
        process.stdout.close()
        assert (process.wait(60), process.stderr.read()) == (141, b"")
    with subprocess.Popen([COMMAND, "cat", tmp_path / "endless"], **pipes) as process:
        process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    for command in "cat", "info":
        with open("/dev/full", "w") as full:
            done = subprocess.run([COMMAND, command, array], stdout=full, stderr=subprocess.PIPE)
        assert (done.returncode, done.stderr.count(b"No space left")) == (9, 1)


@pytest.mark.parametrize(("number", "columns"), [(signal.SIGINT, 100), (signal.SIGTERM, 62)])
def test_a_terminal_shows_progress_and_a_signal_stops_the_job(array, serve, number, columns):
    stalling = Stalling(array, "c/7/0")
    bar = r"\[#+\.+\]  " if columns > 80 else " "
    figures = r"87%  13.7 KiB of 15.6 KiB  [\d.]+ \w+/s  \d+:\d\d left"
    with Terminal("verify", serve(stalling).url, columns=columns) as terminal:
        while not re.search(rf"\rverify {bar}{figures}\x1b\[K", terminal.text):
            assert terminal.read()
        terminal.process.send_signal(number)
        assert terminal.finish() == 128 + number
    stalling.go.set()
    bars = terminal.text.replace("\x1b[K", "").split("\r")
    assert max(map(len, bars)) < columns
    assert terminal.text.endswith("\r\x1b[Ktensorlith: Interrupted\r\n")


def test_an_interrupted_copy_is_no_array_until_it_is_run_again(tmp_path, array, serve):
    stalling = Stalling(array, "c/7/0")
    words = "copy", serve(stalling).url, tmp_path / "b"
    with subprocess.Popen([COMMAND, *words], stderr=subprocess.PIPE, text=True) as process:
        assert stalling.asked.wait(60)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        assert re.fullmatch("tensorlith: Interrupted.*to finish it\n", process.stderr.read())
    assert run("info", tmp_path / "b").returncode != 0
    stalling.go.set()
    assert output(*words) == ""
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "b")[...], ramp(8, 1000))


def test_who_gets_a_bar_and_a_summary(tmp_path, array):
    def shown(name, *more, **options):
        with Terminal("copy", array, tmp_path / name, *more, **options) as terminal:
            assert terminal.finish() == 0
        return "\x1b[K" in terminal.text, "Copied 15.6 KiB" in terminal.text

    assert shown("b") == (True, True)
    assert shown("c", term="dumb") == (False, True)
    assert shown("d", "-q") == (False, False)


def test_a_terminal_is_not_flooded(array):
    with Terminal("cat", array) as terminal:
        assert terminal.finish() == 0
    values, note = terminal.text.splitlines()
    assert (len(values.split()), "first 1000 values of 8 x 1000" in note) == (1000, True)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples_that_parse(tmp_path, command):
    text = output(command, "--help")
    assert text == output("help", command) == output(command, "a", "b", "c", "-h")
    assert max(map(len, text.partition("Examples:")[0].splitlines())) < 80
    examples = re.findall(r"^  tensorlith ([^|>\n]*)", text.partition("Examples:")[2], re.MULTILINE)
    assert examples
    for example in examples:
        words = shlex.split(re.sub(r"\w+://", "", example))
        assert run(*words, cwd=tmp_path).returncode in (0, 3), example


def test_the_manuals_have_every_option_and_status():
    page, reference = output("manual"), (ROOT / "docs/reference/command.md").read_text()
    for command in COMMANDS:
        assert f"tensorlith {command}" in page
        for name in command, *options_of(command):
            assert name.replace("-", "\\-") in page
            assert f"`{name}" in reference
    for status in re.findall(r"^\.B (\d+)", page, re.MULTILINE):
        assert f"| {status} |" in reference
    if shutil.which("groff"):
        checked = subprocess.run(["groff", "-man", "-ww", "-z"], input=page.encode(), stderr=-1)
        assert (checked.returncode, checked.stderr) == (0, b"")


# Each prints what the shell offers for the line in its first argument.
ASKING = {
    "bash": """. ./script; read -ra COMP_WORDS <<<"$0"; [[ $0 == *" " ]] && COMP_WORDS+=("")
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _tensorlith; echo "${COMPREPLY[@]}" """,
    "fish": "source script; complete -C $argv[1] | cut -f1",
    "zsh": r"""zmodload zsh/zpty; zpty inner zsh -f
        zpty -w inner 'autoload compinit; compinit -u -D; . ./script; PS1=rea""dy; compadd() {
            local -a m; builtin compadd -O m "$@"; print -l -- $m >>offers }'
        zpty -r inner line '*ready*'
        zpty -w inner "$0"$'\t\C-uexit'
        while zpty -r inner line; do :; done; cat offers; rm offers""",
}


@pytest.mark.parametrize("shell", ASKING)
def test_completion(tmp_path, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    (tmp_path / "script").write_text(output("completion", shell))

    def offers(line):
        words = [shell, "-c", ASKING[shell], f"tensorlith {line}"]
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, timeout=60)
        assert done.stderr == ""
        return {word.rstrip("=") for word in done.stdout.split()}

    assert offers("co") == {"copy", "completion"}
    assert offers("copy a --") >= set(options_of("copy"))
    assert offers("show a --mode ") == {"gray", "rgb", "labels"}
    assert offers("completion ") == set(ASKING)


def test_the_manual_and_the_completions_are_installed(tmp_path):
    install = ["cmake", "--install", COMMAND.parent, "--prefix", tmp_path, "--component", "manual"]
    subprocess.run(install, check=True, capture_output=True)
    assert {name: (tmp_path / name).read_text() for name in files(tmp_path)} == {
        "share/man/man1/tensorlith.1": output("manual"),
        "share/bash-completion/completions/tensorlith": output("completion", "bash"),
        "share/zsh/site-functions/_tensorlith": output("completion", "zsh"),
        "share/fish/vendor_completions.d/tensorlith.fish": output("completion", "fish"),
    }


def test_jobs_refuse_compression_in_safe_mode(tmp_path, array):
    output("copy", array, "packed", "--safe", cwd=tmp_path)
    for words in "copy packed b", "pyramid packed b", "diff a packed", "show packed -o b":
        done = run(*words.split(), "--safe", cwd=tmp_path)
        assert (done.returncode != 0, "safe" in done.stderr.lower()) == (True, True)
    assert not (tmp_path / "b").exists()


def test_pyramid(tmp_path, array):
    words = "--axes", "yx", "--voxel-size", "4nm,4nm", "--levels", "2", "--method", "max"
    with Terminal("pyramid", array, tmp_path / "p", *words) as terminal:
        assert terminal.finish() == 0
    assert "Wrote 2 levels of ome-0.5 by max" in terminal.text
    expected = ramp(8, 1000)[1::2, 1::2]
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "p/1")[...], expected)
    assert "500 x 4 pixels of 1[y=rows, x=columns]" in output(
        "show", tmp_path / "p", "-o", tmp_path / "p.png", "--size", "500"
    )


def test_log_and_gc(tmp_path):
    store = tl.KvStore.open(f"{tmp_path.as_uri()}/|ocdbt:").result()
    for value in b"abc":
        store["key"] = bytes([value]) * 5000
    total = json.loads(output("log", tmp_path, "--json"))["total"]
    _, latest, rest = output("log", tmp_path, "-n", "1").splitlines()
    assert (latest.split()[:3:2], rest) == ([f"v{total}", "1"], f"and {total - 1} older versions")
    before, words = files(tmp_path), ("gc", tmp_path, "--keep", "1", "--grace", "0", "--no-compact")
    assert output(*words, "--dry-run").startswith(f"Would delete {total - 1} versions")
    assert "See --grace" in output("gc", tmp_path, "--keep", "1", "--dry-run")
    assert files(tmp_path) == before
    assert output(*words).startswith(f"Deleted {total - 1} versions")
    assert len(files(tmp_path)) < len(before)
    assert store["key"] == b"c" * 5000
