"""Rendering a page from its template, and embedding plots and pictures in it."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import Any

import jinja2
import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import imsave

from pyoptprog._version import __version__

_STYLE: dict[Any, Any] = {
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": "#e6e8eb",
    "legend.frameon": False,
    # The browser sets the text, in whatever script it is written.
    "svg.fonttype": "none",
    "svg.hashsalt": "pyoptprog",
    # A "$" in a column's name is not mathematics.
    "text.parse_math": False,
    "text.usetex": False,
}


def render(template: str, **values: Any) -> str:
    """Fill a template of `templates/`, escaping every value. Pages extend `base.html`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pyoptprog.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(version=__version__, **values)


def plot(draw: Callable[[Axes], object], size: tuple[float, float] = (4.4, 3.1)) -> str:
    """The plot that `draw` makes on fresh axes, as a data URI for an `<img>`."""
    buffer = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=size, layout="constrained")
        draw(figure.add_subplot())
        figure.savefig(buffer, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    return _data_uri("image/svg+xml", buffer)


def picture(pixels: np.ndarray) -> str:
    """A grey or colour image with values in [0, 1], as a data URI."""
    buffer = io.BytesIO()
    imsave(buffer, pixels, format="png", cmap="gray", vmin=0, vmax=1)
    return _data_uri("image/png", buffer)


def _data_uri(media_type: str, buffer: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(buffer.getvalue()).decode()}"
