"""Shows a served image in Neuroglancer, whose client and its page come from that package."""

from __future__ import annotations

import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from ._context import Context
from ._jobs import Source, _listed
from ._serve import Server
from ._views import DownsampleMethod

_MOST_LAYERS = 8  # With more channels than this, one layer steps through them.
_MOST_IMAGES = 32  # Of a plate or a series.
_PANEL_PIXELS = 270  # Four panels of this side fit in a notebook.
_SHADER = """\
#uicontrol invlerp contrast
#uicontrol vec3 color color
void main() { emitRGB(color * contrast()); }
"""


def _transformation(image: dict[str, Any], kind: str) -> dict[str, float]:
    steps = image["attributes"]["ome"]["multiscales"][0]["datasets"][0]["coordinateTransformations"]
    numbers = next(step[kind] for step in steps if step["type"] == kind)
    return dict(zip(image["axes"], numbers, strict=True))


def _channel_layers(source: str, image: dict[str, Any]) -> Iterator[dict[str, Any]]:
    channels = image["attributes"]["ome"].get("omero", {}).get("channels", [{}])
    steps_through = len(channels) > _MOST_LAYERS
    for i, channel in enumerate(channels[:1] if steps_through else channels):
        controls: dict[str, Any] = {
            "color": "#" + ("FFFFFF" if steps_through else channel.get("color", "FFFFFF"))
        }
        if "window" in channel:
            controls["contrast"] = {"range": [channel["window"]["start"], channel["window"]["end"]]}
        is_one = steps_through or len(channels) == 1
        layer = {
            "type": "image",
            "name": (not steps_through and channel.get("label"))
            or ("image" if is_one else f"channel {i}"),
            "source": source,
            "shader": _SHADER,
            "shaderControls": controls,
            "blend": "additive",
            "opacity": 1,
            "visible": is_one or bool(channel.get("active", True)),
        }
        if "c" in image["axes"]:
            scale = _transformation(image, "scale")["c"]
            layer["localDimensions"] = {"c'": [scale, ""]}
            layer["localPosition"] = [i + _transformation(image, "translation")["c"] / scale]
        yield layer


def _with_labels(images: list[dict[str, Any]]) -> list[list[dict[str, Any]]]:
    """Each image, followed by its label images, in the natural order of their paths."""
    found: list[list[dict[str, Any]]] = []
    for image in images:
        if found and image["path"].startswith(found[-1][0]["path"] + "labels/"):
            found[-1].append(image)
        else:
            found.append([image])
    return sorted(found, key=lambda one: re.sub(r"\d+", lambda n: n[0].zfill(20), one[0]["path"]))


def _image_layers(url: str, images: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for image in images:
        source = f"zarr3://{url}{_quoted(image['path'])}"
        if image["is_segmentation"]:
            name = image["path"].removeprefix(images[0]["path"]).removeprefix("labels/")
            yield {"type": "segmentation", "name": name.rstrip("/") or "labels", "source": source}
        else:
            yield from _channel_layers(source, image)


def _layers(url: str, images: list[list[dict[str, Any]]]) -> list[dict[str, Any]]:
    layers: list[dict[str, Any]] = []
    for index, one in enumerate(images):
        for layer in _image_layers(url, one):
            layer["name"] = one[0]["path"] + layer["name"]
            layers.append(layer | {"visible": False, "archived": True} if index else layer)
    names: set[str] = set()
    for layer in layers:
        while layer["name"] in names:
            layer["name"] += "'"
        names.add(layer["name"])
    return layers


def _quoted(path: str) -> str:
    import urllib.parse

    return urllib.parse.quote(path, errors="surrogateescape")


def _state(url: str, served: list[dict[str, Any]]) -> dict[str, Any]:
    images = _with_labels(served)
    if not images:
        raise ValueError("The source has no image to show")
    if len(images) > _MOST_IMAGES:
        message = f"Only {_MOST_IMAGES} of {len(images)} images are layers. Open others by path"
        warnings.warn(message, stacklevel=4)
    image = images[0][0]
    scale = _transformation(image, "scale")
    extents = dict(zip(image["axes"], image["shape"], strict=True))
    lengths = dict(zip(image["axes"], image["nanometers"], strict=True))
    space = [axis for axis in "xyz" if axis in extents]
    sizes = {axis: lengths[axis] or scale[axis] for axis in space}
    longest = max(sizes[axis] * extents[axis] for axis in space) / min(sizes.values())
    is_volume = extents.get("z", 1) > 1 and len(space) == 3
    return {
        "dimensions": {
            axis: [sizes[axis] * 1e-9, "m"] if lengths[axis] else [sizes[axis], ""]
            for axis in space
        },
        "layers": _layers(url, images[:_MOST_IMAGES]),
        "layout": "4panel-alt" if is_volume else "xy",
        "crossSectionScale": longest / _PANEL_PIXELS / (1 if is_volume else 2),
        "projectionScale": 2 * longest,
        "projectionOrientation": [-0.2, 0.3, 0.06, 0.93],  # From above, and from one side.
        "crossSectionBackgroundColor": "#000000",
    }


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class Viewer(Server):
    """What `view` returns: a server, with a page that shows it. A notebook displays that inline."""

    page: str
    """The URL for a browser."""
    neuroglancer: Any
    """The `neuroglancer.Viewer`, for adding layers, moving around and taking screenshots."""

    def _show(self, viewer: Any) -> None:
        viewer.set_state(_state(self.url, self.images))
        self.neuroglancer, self.page = viewer, viewer.get_viewer_url()

    def open_browser(self) -> bool:
        """Opens the page, and returns whether there was a browser."""
        import html
        import pathlib
        import tempfile
        import webbrowser

        # Other users can read a browser's command line, so the token goes through a private file.
        file = tempfile.NamedTemporaryFile("w", suffix=".html")  # noqa: SIM115
        self._held.append(file)
        file.write(f'<meta http-equiv="refresh" content="0;url={html.escape(self.page)}">')
        file.flush()
        return webbrowser.open(pathlib.Path(file.name).as_uri())

    def __repr__(self) -> str:
        return super().__repr__().replace(self.url, self.page)

    def _repr_html_(self) -> str:
        import html

        page = html.escape(self.page)
        return (
            f'<iframe src="{page}" width="100%" height="600" style="border:0"></iframe>'
            f'<a href="{page}" target="_blank">Open in a tab</a>'
        )


def view(
    source: Source,
    *,
    axes: str | Sequence[str] | None = None,
    voxel_size: str | float | Sequence[object] | None = None,
    labels: bool | None = None,
    method: DownsampleMethod | None = None,
    levels: int | None = None,
    select: str | None = None,
    port: int | None = None,
    browser: bool | None = None,
    safe: bool = False,
    context: Context | None = None,
) -> Viewer:
    """Shows an image, with its channels and labels, in Neuroglancer. It needs the extra `view`.

    The options are those of `serve`. Outside a notebook it opens a browser, unless `browser` is
    false. It returns at once, so end a script with the result's `wait()`.
    """
    try:
        import neuroglancer
    except ModuleNotFoundError as error:
        if error.name != "neuroglancer":
            raise
        raise ImportError("view needs Neuroglancer: pip install neuroglancer") from None
    options = {
        "image": True,
        "display": True,
        "axes": _listed(axes),
        "voxel_size": _listed(voxel_size),
        "labels": labels,
        "method": method,
        "levels": levels,
        "select": select,
        "port": port,
        "safe": safe,
    }
    viewer = Viewer(source, context, options)
    try:
        # The page has no need of the user's cloud credentials.
        viewer._show(neuroglancer.Viewer(allow_credentials=False))
        if not _in_notebook() if browser is None else browser:
            viewer.open_browser()
    except BaseException:
        viewer.close()
        raise
    return viewer
