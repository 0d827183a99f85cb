"""PyTorch's files, as the tests write them. In the legacy layout no checksum guards the pickle."""

import collections
import sys
from pathlib import Path

import numpy as np

from . import bundle, files_in, ramp

sys.path.append(str(Path(__file__).parents[2] / "python"))
from weight_files import Global, as_tensors, tensor, torch_bytes, write_dcp


def seeds(folder):
    base = ramp(24, dtype="f4")
    tree = {
        "model": collections.OrderedDict(w=tensor(base.reshape(4, 6).T[::2], base)),
        "other": as_tensors([ramp(2), {0: (0.5, None, True, "é", 2**70)}]),
        "numpy": [np.float64(1), ramp(2, 2)],
        "size": Global("torch.Size")((1, 2)),
    }
    for protocol in 2, 5:
        yield bundle({"m.pt": torch_bytes(tree, protocol=protocol, legacy=True)})
    yield bundle({"m": torch_bytes(tree)})
    yield bundle({"m": torch_bytes({"set": {1}, "dtype": Global("torch.int8")}, legacy=True)})
    rows = [((0, 0), (1, 3)), ((1, 0), (2, 3))]
    write_dcp(folder, {"m": {"w": ramp(3, 3)}, "lr": [0.1], "pair": (ramp(1), 2)}, {"m.w": rows})
    yield bundle(files_in(folder))
