"""The page of one evaluation: how much exposure bias the model has, its scores, and its texts."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from etils import epath

from ssjax._src import files
from ssjax._src.errors import refuse_if
from ssjax._src.reports import drawing, html, samples
from ssjax._src.reports.figures import Figure, Panel, Series
from ssjax._src.reports.schema import printable

_Parts = Mapping[str, Any]
_CURVES = {
    "own": "loss on its own samples",
    "data": "loss on the data",
    "expected": "entropy on the data",
    "drift": "entropy drift",
    "history": "the part from its own tokens",
}
_FEW_TEXTS = 16


def require_free(path: epath.Path) -> None:
    refuse_if(path.is_dir(), f"--page: {path} is a folder; name a file, such as page.html")
    if files.size(path):
        with path.open("rb") as file:
            is_ours = html.MARK.encode() in file.read(1_000)
        refuse_if(not is_ours, f"--page: {path} is not a page of ssjax's; name another file")


def _amount(parts: _Parts, name: str) -> tuple[str, int]:
    """A part with its interval, and on which side of 0 that lies, if on one."""
    value, margin = parts[name], parts[f"{name}_margin"]
    decimals = 2 if max(abs(value), margin if margin > 0 else 0) >= 0.1 else 3
    text = f"{value:+z.{decimals}f} nats a token"
    if margin > 0:
        ends = (f"{value + side * margin:+z.{decimals}f}" for side in (-1, 1))
        text += f" (95% interval {' to '.join(ends)})"
    return text, int(np.sign(value)) if abs(value) > margin else 0


def findings(scores: Mapping[str, Any]) -> list[str]:
    """What the entropy drift says, in sentences. The answer comes first."""
    if not (parts := scores.get("entropy_drift_parts")) or not math.isfinite(parts["drift"]):
        return []
    (drift, drifts), (history, grows), (rest, errs) = (
        _amount(parts, name) for name in ("drift", "history", "calibration")
    )
    if parts["texts"] == 1:
        return [f"The entropy drift is {drift}. One short text cannot show if that is noise."]
    whole = {
        1: "The model finds its own text harder to predict than the data",
        0: "The model does not clearly find its own text harder or easier than the data",
        -1: "The model finds its own text easier to predict than the data",
    }
    after = {
        1: "So it shows exposure bias: they leave it less sure than the data's tokens do.",
        0: "So there is no clear exposure bias on this data.",
        -1: "So it shows exposure bias: they make it surer than the data's tokens do, as when it "
        "repeats itself.",
    }
    before = {
        1: " The model is too unsure of the data.",
        0: "",
        -1: " The model is too sure of the data, as it can be of an unfamiliar kind of text.",
    }
    few = f"This rests on only {parts['texts']} texts or passages, so distrust the intervals."
    return [
        f"{whole[drifts]}: its entropy drift is {drift}.",
        f"It loses {parts['data']:.2f} nats a token on the data, and {parts['own']:.2f} on what it "
        "samples in the same places. A perfect model would lose the same on both.",
        f"Of the drift, {history} comes from reading its own tokens. {after[grows]}",
        f"The rest, {rest}, is there with no token of its own.{before[errs]}",
        *[few] * bool(0 < parts["texts"] < _FEW_TEXTS),
    ]


def _figures(curves: _Parts) -> list[Figure]:
    def panel(*names: str) -> Panel:
        x = curves["position"]
        series = {_CURVES[n]: Series(x, curves[n], curves[f"{n}_margin"]) for n in names}
        return Panel("", "position", "nats a token", series, has_zero="drift" in names)

    pooled = " Each point pools the positions since the one before." * int(
        curves["position"][0] > 1
    )
    said = f" Bands are 95% intervals.{pooled}"
    growth = "A drift that grows with the position means that mistakes compound."
    losses = "The entropy is the loss that the model itself expects."
    return [
        Figure("drift", "Entropy drift by position", growth + said, [panel("drift", "history")]),
        Figure("loss", "Loss by position", losses + said, [panel("own", "data", "expected")]),
    ]


def _rows(scores: Mapping[str, Any], labels: Mapping[str, Mapping[str, Any]]) -> list[list[str]]:
    """Each measure's label, its value, and what it is."""
    rows = []
    for key, each in labels.items():
        value = f"{scores[key]:z.{each['decimals']}f}" if math.isfinite(scores[key]) else "n/a"
        if error := scores["estimates"].get(key, {}).get("standard_error"):
            value += f" ± {error:.2g}" * bool(math.isfinite(error))
        rows.append([each["label"], value, each["note"]])
    return rows


def write(
    path: epath.Path,
    *,
    name: str,
    setting: str,
    scores: Mapping[str, Any],
    labels: Mapping[str, Mapping[str, Any]],
    texts: Mapping[str, Any],
    pictures: Mapping[str, str],
    fed: Sequence[tuple[str, int, Sequence[Mapping[str, Any]]]],
) -> None:
    """`name` is the model's, and `setting` says what it was measured on."""
    said = findings(scores)
    planned = _figures(scores["entropy_drift_by_position"]) if said else []
    traced = msgspec.json.decode(files.to_json(texts), type=samples.Samples)
    page = html.render(
        "model.html",
        name=printable(name),
        opening=[printable(setting), *said],
        alerts=[printable(f"{key}: {text}") for key, text in scores.get("caveats", {}).items()],
        figures=[(x, drawing.draw(x, {n: n for n in x.panels[0].series})[1]) for x in planned],
        scores=_rows(scores, labels),
        samples=samples.packed([samples.Column("the model", "", traced)], pictures, ["text_loss"]),
        fed=html.fed_by_reference(fed),
    )
    files.write_text(path, page)
