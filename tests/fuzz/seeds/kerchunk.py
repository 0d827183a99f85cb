"""Both versions of the format, with each form of reference."""

import json


def seeds(folder):
    array = {"zarr_format": 2, "shape": [16], "chunks": [4], "dtype": "|u1", "order": "C"}
    array |= {"compressor": None, "filters": None, "fill_value": 9}
    refs = {".zgroup": '{"zarr_format":2}', "a/.zarray": array, "a/0": ["data", 3, 4]}
    refs |= {"a/1": "base64:AQIDBA==", "b": ["memory://in/data"]}
    yield json.dumps(refs).encode()
    ranges = {"key": "a/{{i}}", "url": "{{f(a='da')}}", "offset": "{{(i + 1) * 8 - j % 3}}"}
    ranges |= {"length": "{{8 // 2}}", "dimensions": {"i": {"start": 2, "stop": 4}, "j": [1]}}
    document = {"version": 1, "templates": {"u": "data", "f": "{{a}}ta"}, "gen": [ranges]}
    document |= {"refs": refs | {"c": ["{{u}}", 0, 1]}, "files": {"data": {"size": 255}}}
    yield json.dumps(document).encode()
