"""Rendering a page from its template, and embedding plots and pictures in it."""

import base64
import io
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import jinja2
import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import imsave
from matplotlib.ticker import MaxNLocator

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


def plot(draw: Callable[[Axes], object]) -> str:
    """The plot that `draw` makes on fresh axes, as a data URI for an `<img>`."""
    buffer = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(4.4, 3.1), layout="constrained")
        draw(figure.add_subplot())
        figure.savefig(buffer, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    return _data_uri("image/svg+xml", buffer)


def plot_epochs(quantity: str, curves: Mapping[str, Any]) -> str:
    """The `plot` of a line for each of the named `curves`, which have a value or None an epoch."""

    def draw(axes: Axes) -> None:
        for values in curves.values():
            epochs = [epoch for epoch, value in enumerate(values, 1) if value is not None]
            known = [values[epoch - 1] for epoch in epochs]
            axes.plot(epochs, known, marker="." if len(known) <= 50 else None)
        axes.legend(axes.lines, list(curves), fontsize="x-small" if len(curves) > 2 else None)
        axes.set(xlabel="epoch", ylabel=quantity)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))

    return plot(draw)


def picture(pixels: np.ndarray, shape: tuple[int, ...]) -> str | None:
    """A data URI of `pixels` in [0, 1], if `shape` is that of a grey or a colour image."""
    if len(shape) < 2 or shape[2:] not in ((), (1,), (3,)):
        return None
    buffer = io.BytesIO()
    image = pixels.reshape(shape[:2] if shape[2:] == (1,) else shape)
    imsave(buffer, image, format="png", cmap="gray", vmin=0, vmax=1)
    return _data_uri("image/png", buffer)


def _data_uri(media_type: str, buffer: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(buffer.getvalue()).decode()}"
