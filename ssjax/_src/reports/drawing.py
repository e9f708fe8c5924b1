"""Draws a figure with matplotlib, as a PDF for papers and an SVG for the page."""

import collections
import io
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import matplotlib.figure
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ssjax._src.reports.figures import Figure, Panel, Strip

# Okabe and Ito's palette without its yellow, which is faint on white. The cycles' lengths share no
# factor, so arms of one colour differ in marker as well as in dashes.
_COLOURS = ("#000000", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_MARKERS = "os^DvPX*"
_DASHES = ("-", "--", ":")
_SETTINGS: Any = {
    # STIX comes with matplotlib, suits a paper, and is much quicker to embed than DejaVu.
    "font.family": ["STIXGeneral", "serif"],
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titley": 1.0,
    "axes.labelpad": 6,  # A browser without STIX sets the tick labels in a wider font.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.use_mathtext": False,
    "text.parse_math": False,
    "text.usetex": False,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "svg.fonttype": "none",
    "svg.hashsalt": "ssjax",
}
# In inches. A fixed layout halves the time, since an automatic one draws everything twice.
_WIDTH, _NARROW, _ROW, _LEGEND_LINE, _STRIP = 7.0, 4.8, 2.4, 0.19, 0.36
_LEFT, _RIGHT, _ABOVE, _BELOW = 0.7, 0.14, 0.28, 0.5


def style(arm: int) -> dict[str, Any]:
    """The colour, marker and dashes of the arm at this place in the sweep."""
    return {
        "color": _COLOURS[arm % len(_COLOURS)],
        "marker": _MARKERS[arm % len(_MARKERS)],
        "linestyle": _DASHES[arm // len(_COLOURS) % len(_DASHES)],
        "linewidth": 1.2,
        "markersize": 4,
    }


def looks(figure: Figure, arms: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Each arm's style. Points that a line joins have one colour, and differ in their markers."""
    shown = {arm: x.line for panel in figure.panels for arm, x in panel.series.items()}
    lines = {arm: shown[arm] for arm in arms if arm in shown}
    found = {arm: style(arms.index(arm)) for arm in lines}
    groups = list(dict.fromkeys(line or arm for arm, line in lines.items()))
    if len(groups) == len(lines):
        return found
    used = collections.Counter[str]()
    for arm, line in lines.items():
        colour = _COLOURS[groups.index(line or arm) % len(_COLOURS)]
        marker = _MARKERS[used[colour] % len(_MARKERS)]
        used[colour] += 1
        found[arm].update(color=colour, marker=marker, linestyle="-" if line else "none")
    return found


def _draw_panel(axes: Axes, panel: Panel, styles: dict[str, dict[str, Any]]) -> None:
    are_points = False
    for i, (arm, series) in enumerate(panel.series.items()):
        x, y, look = series.x, series.y, dict(styles[arm])
        if series.x_sd is not None:
            are_points = True
            look.update(linestyle="none", markersize=6, elinewidth=0.8)
            axes.errorbar(x, y, series.y_sd, series.x_sd, **look)
            continue
        # Staggered markers keep an arm in sight where its curve lies on another's.
        every = math.ceil(len(x) / 6)
        axes.plot(x, y, markevery=(i % every, every), **look)
        if series.y_sd.any():
            band = (y - series.y_sd, y + series.y_sd)
            axes.fill_between(x, *band, color=look["color"], alpha=0.12, linewidth=0)
    if panel.has_zero:
        axes.axhline(0, color="0.6", linewidth=0.6, zorder=0)
    axes.set(title=panel.title, xlabel=panel.x_label, ylabel=panel.y_label)
    everyone, steps = panel.series.values(), [1, 2, 2.5, 5, 10]
    for line, arm in {x.line: arm for arm, x in panel.series.items() if x.line}.items():
        x, y = np.hstack([[series.x, series.y] for series in everyone if series.line == line])
        axes.plot(x, y, color=styles[arm]["color"], linewidth=1.2, zorder=0)
    # A narrow panel has room for four labels of five digits.
    ticks = {"x": 3 if axes.get_position().width < 0.3 else 5, "y": 5}
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        values = [value for series in everyone for value in getattr(series, name)]
        if are_points and 0 < 30 * min(values) < max(values):
            axes.set(**{f"{name}scale": "log", f"{name}lim": (min(values) / 2, max(values) * 2)})
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter("")
        else:
            whole = name == "x" and not are_points
            axis.set_major_locator(
                MaxNLocator(ticks[name], steps=steps, integer=whole, min_n_ticks=2 - whole)
            )


def _draw_strip(axes: Axes, y: int, strip: Strip, look: Mapping[str, Any]) -> None:
    colour, values = look["color"], strip.values
    if strip.baseline is not None:
        axes.plot([strip.baseline] * 2, [y - 0.22, y + 0.3], "--", color="0.3", linewidth=0.7)
    if strip.interval:
        axes.plot(strip.interval, [y, y], color=colour, linewidth=1.4, marker="|", markersize=5)
    axes.plot(values, [y] * len(values), "o", color=colour, markersize=3, fillstyle="none")
    axes.plot([np.mean(values)], [y], marker=look["marker"], color=colour, markersize=6)


def _compose_strips(figure: Figure, labels: Mapping[str, str]) -> matplotlib.figure.Figure:
    """Each arm's name stands over its line, so there is no legend."""
    heights = [_STRIP * len(panel.series) for panel in figure.panels]
    height = sum(heights) + (_BELOW + 0.1) * len(heights)
    canvas, top = matplotlib.figure.Figure(figsize=(_NARROW, height)), height
    for panel, tall in zip(figure.panels, heights, strict=True):
        axes = canvas.add_axes((0.04, (top - 0.1 - tall) / height, 0.92, tall / height))
        top -= tall + _BELOW + 0.1
        for y, (arm, strip) in enumerate(panel.series.items()):
            _draw_strip(axes, y, strip, style(list(labels).index(arm)))
            axes.text(0, y - 0.25, labels[arm], transform=axes.get_yaxis_transform())
        axes.set(xlabel=panel.x_label, ylim=(len(panel.series) - 0.7, -0.7), yticks=[])
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axes.spines.left.set_visible(False)
    return canvas


def _compose(figure: Figure, labels: Mapping[str, str]) -> matplotlib.figure.Figure:
    styles = looks(figure, list(labels))
    entries = [textwrap.fill(labels[arm], 70) for arm in styles]
    columns = figure.columns
    width = _NARROW if columns == 1 else _WIDTH
    tall = _ROW * (1.6 if columns == 1 and len(styles) > 8 else 1)
    plots = tall * math.ceil(len(figure.panels) / columns)
    abreast = int(np.clip(width // (0.95 + 0.055 * max(map(len, entries))), 1, 3))
    lines = math.ceil(sum(1 + entry.count("\n") for entry in entries) / abreast)
    height = plots + 0.15 + _LEGEND_LINE * lines
    canvas = matplotlib.figure.Figure(figsize=(width, height))
    cell = width / columns
    for i, panel in enumerate(figure.panels):
        row, column = divmod(i, columns)
        box = (
            (column * cell + _LEFT) / width,
            (height - (row + 1) * tall + _BELOW) / height,
            (cell - _LEFT - _RIGHT) / width,
            (tall - _ABOVE - _BELOW) / height,
        )
        shared = canvas.axes[0] if figure.shared_y and i else None
        axes = canvas.add_axes(box, sharey=shared)
        _draw_panel(axes, panel, styles)
        if shared and column:
            axes.set_ylabel("")
            axes.tick_params(labelleft=False)
        # Three long labels would run off the page, so the middle one serves its row.
        alike = len({each.x_label for each in figure.panels[i - column : i + 1]}) == 1
        if column == 2 and alike and len(panel.x_label) > 30:
            axes.set_xlabel("")
            canvas.axes[i - 2].set_xlabel("")
    canvas.legend(
        [Line2D([], [], **look) for look in styles.values()],
        entries,
        loc="upper left",
        bbox_to_anchor=(0.01, 1 - plots / height),
        ncols=abreast,
        frameon=False,
        fontsize=8,
        handlelength=3,
        columnspacing=4.5,  # Leaves room for a browser's wider font.
    )
    return canvas


def draw(figure: Figure, labels: Mapping[str, str]) -> tuple[bytes, bytes]:
    """The figure as a PDF and as an SVG. `labels` has a legend entry for each arm of the sweep."""
    pdf, svg = io.BytesIO(), io.BytesIO()
    with matplotlib.rc_context(_SETTINGS):
        canvas = (_compose_strips if figure.panels[0].has_strips else _compose)(figure, labels)
        # With no date inside, the same results give the same bytes.
        canvas.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        canvas.savefig(svg, format="svg", metadata={"Date": None})
    return pdf.getvalue(), svg.getvalue()
