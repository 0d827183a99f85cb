"""Uses an installed tensorlith from end to end, in the current folder: package, command, HTTP."""

import subprocess
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import tensorlith as ts


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


def command(*arguments: str) -> None:
    program = Path(sys.executable).with_name("tensorlith")
    subprocess.run([program, *arguments], check=True, stdout=subprocess.DEVNULL)


def main() -> None:
    assert Path(ts.__file__).is_relative_to(sys.prefix), "This is not the installed package"
    values = np.arange(300 * 400, dtype="uint16").reshape(300, 400)
    ts.create("a.zarr", dtype="uint16", shape=values.shape).result().write(values).result()
    command("copy", "a.zarr", "a.n5", "--codec", "blosc")
    command("verify", "a.n5")
    command("show", "a.n5", "-o", "a.png")
    assert ts.open("a.png").result().shape[:2] == values.shape

    ts.save({"weight": values}, "model.safetensors")
    assert (ts.load("model.safetensors")["weight"] == values).all()

    store = ts.KvStore.open("memory://").result()
    store["key"] = b"value"
    assert store["key"] == b"value"

    with ThreadingHTTPServer(("127.0.0.1", 0), Quiet) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/a.n5"
        assert (ts.open(url).result().read().result() == values).all()
        command("diff", url, "a.zarr")
        server.shutdown()
    with ts.serve("a.n5") as served:
        assert (ts.open(served.url).result().read().result() == values).all()
    print(f"tensorlith {ts.__version__} works")


if __name__ == "__main__":
    main()
