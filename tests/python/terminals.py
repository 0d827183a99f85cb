"""Runs the command, in pipes or on a terminal of its own."""

import fcntl
import os
import select
import struct
import subprocess
import termios
import threading

from mocks import Reply, ranged
from support import COMMAND


def run(*words, **options):
    command = [COMMAND, *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def output(*words, **options):
    done = run(*words, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


class Terminal:
    """A running command whose standard output and error are a terminal."""

    def __init__(self, *words, columns=100, term="xterm"):
        self._ours, theirs = os.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
        command = [COMMAND, *map(str, words)]
        self.process = subprocess.Popen(
            command, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": term}
        )
        os.close(theirs)
        self.text = ""

    def read(self):
        """False at the end."""
        poller = select.poll()
        poller.register(self._ours, select.POLLIN)
        assert poller.poll(30_000), self.text
        try:
            self.text += os.read(self._ours, 1 << 16).decode(errors="replace")
        except OSError:
            return False
        return True

    def finish(self):
        while self.read():
            pass
        return self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *args):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)


class Stalling:
    """Serves a folder, but answers for the key `held` only once `go` is set."""

    def __init__(self, folder, held):
        self.folder, self.held = folder, held
        self.asked, self.go = threading.Event(), threading.Event()

    def __call__(self, request):
        if request.path == f"/{self.held}":
            self.asked.set()
            self.go.wait(60)
        file = self.folder / request.path[1:]
        return ranged(request, file.read_bytes(), {"ETag": '"1"'}) if file.is_file() else Reply(404)
