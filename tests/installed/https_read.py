"""Reads over HTTPS from a server of its own, with the package and with the command.

https_read.py trusted|refused KEY_AND_CERTIFICATE
"""

import contextlib
import ssl
import subprocess
import sys
import tempfile
import threading
from http.server import ThreadingHTTPServer
from pathlib import Path

import tensorlith as ts
from main_job import Quiet


def main(is_trusted: bool, identity: str) -> None:
    ts.create("a.zarr", dtype="uint8", shape=[3]).result().write([1, 2, 3]).result()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(identity)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Quiet)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.handle_error = lambda *_: None  # The client hangs up without a goodbye.
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"https://127.0.0.1:{server.server_port}/a.zarr"

    program = Path(sys.executable).with_name("tensorlith")
    compared = subprocess.run([program, "diff", url, "a.zarr"], capture_output=True, text=True)
    assert (compared.returncode == 0) == is_trusted, compared.stderr
    try:
        assert ts.open(url).result().read().result().tolist() == [1, 2, 3]
    except ValueError as error:
        assert not is_trusted and "certificate" in str(error), error
    else:
        assert is_trusted, "A server that nobody vouches for was believed"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=".") as folder, contextlib.chdir(folder):
        main(sys.argv[1] == "trusted", sys.argv[2])
