"""A bucket that answers in rounds, to count the round trips that a job makes one after another."""

import contextlib
import itertools
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from faulty_s3 import Bucket, Gateway, on_the_wire
from mocks import Request


def others_are_asleep(pids: list[int]) -> bool:
    """A thread that only waits for a core is not asleep, so load on the machine changes nothing."""
    for task in itertools.chain(*(Path(f"/proc/{pid}/task").glob("*") for pid in pids)):
        with contextlib.suppress(OSError):
            state = (task / "stat").read_text().rpartition(")")[2].split()[0]
            if state != "S" and int(task.name) != threading.get_native_id():
                return False
    return True


class Lockstep(Gateway):
    """While it counts, it holds every request until the clients have nothing more to send."""

    def __init__(self) -> None:
        super().__init__(Bucket())
        self.waiting: list[tuple[Request, threading.Event]] = []
        self.is_counting = False
        self.pids = [os.getpid()]  # The processes that send requests.

    def spec(self, path: str) -> dict[str, object]:
        return {
            "driver": "s3",
            "bucket": "bucket",
            "path": path,
            "endpoint": self.url,
            "aws_region": "us-east-1",
            "aws_credentials": {"type": "anonymous"},
        }

    def relay(self, request: Request) -> tuple[bytes, bool]:
        if self.is_counting:
            turn = threading.Event()
            self.waiting.append((request, turn))
            turn.wait()
        return on_the_wire(self.bucket.respond(request), request.method), False

    def release(self, rounds: list[list[Request]]) -> None:
        while self.is_counting or self.waiting:
            count, quiet = len(self.waiting), 0
            while quiet < 3 and len(self.waiting) == count:
                time.sleep(0.001)
                quiet = quiet + 1 if others_are_asleep(self.pids) else 0
            if count and len(self.waiting) == count:
                held = [self.waiting.pop(0) for _ in range(count)]
                rounds.append([request for request, _ in held])
                for _, turn in held:
                    turn.set()

    @contextlib.contextmanager
    def rounds(self) -> Iterator[list[list[Request]]]:
        """Gives the list that gets the requests of each round."""
        rounds: list[list[Request]] = []
        self.is_counting = True
        thread = threading.Thread(target=self.release, args=[rounds])
        thread.start()
        try:
            yield rounds
        finally:
            self.is_counting = False
            thread.join()
