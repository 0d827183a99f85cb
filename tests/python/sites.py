"""Serves arrays from a folder, and counts the requests."""

import numpy as np
import tensorlith as tl
from mocks import Reply, ranged


class Site:
    """Serves a folder, with ETags that follow the content."""

    def __init__(self, folder, serve):
        self.folder, self.before = folder, lambda request: None
        self.server = serve(self.respond)
        self.url, self.seen = self.server.url, 0

    def respond(self, request):
        self.before(request)
        file = self.folder / request.path.lstrip("/")
        if not file.is_file():
            return Reply(404)
        data = file.read_bytes()
        return ranged(request, data, {"ETag": f'"{hash(data):x}"'})

    def new_requests(self):
        count, self.seen = len(self.server.log) - self.seen, len(self.server.log)
        return count

    def open(self):
        array = tl.open({"driver": "zarr3", "kvstore": f"{self.url}/"}).result()
        assert self.new_requests() == 1
        return array


def noise(*shape):
    return np.random.default_rng(0).integers(1, 200, shape, dtype="uint16")
