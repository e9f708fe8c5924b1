"""`metrics.jsonl` and TensorBoard events."""

import json
import logging
import pathlib
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

from etils import epath

from ssjax._src import files

METRICS = "metrics.jsonl"
EVENTS = "tensorboard"
_FLUSH_SECONDS = 10

Line = dict[str, Any]
# It is given each line as it is written, with its keys as TensorBoard has them, and its `step`.
OnLog = Callable[[Line], object] | None


def read_metrics(folder: epath.Path) -> list[Line]:
    """The whole lines that a run wrote: those of updates have `loss`, and the others scores."""
    return [line for line in map(_parsed, _raw_lines(folder)) if line]


def _raw_lines(folder: epath.Path) -> list[bytes]:
    try:
        return (folder / METRICS).read_bytes().splitlines(keepends=True)
    except FileNotFoundError:
        return []


def _parsed(raw: bytes) -> Line | None:
    try:
        line = json.loads(raw)
    except ValueError:
        return None
    if not isinstance(line, dict) or type(line.get("step")) is not int:
        return None
    numeric = all(isinstance(value, int | float | None) for value in line.values())
    return line if numeric and line.keys() & {"loss", "nll", "nll_bound", "length"} else None


def _tensorboard() -> Any:
    """It would import PyTorch for one annotation, at a cost of seconds and 200 MB."""
    modules: dict[str, Any] = sys.modules
    is_hidden = modules.setdefault("torch", None) is None
    try:
        import tensorboardX
    finally:
        if is_hidden:
            del modules["torch"]
    return tensorboardX


class Logs:
    """Continues the logs after `step`, with those of the run's earlier lines that it `keeps`.

    An object in a bucket cannot be appended to, so there the logs are sent whole, by `flush`.
    """

    def __init__(
        self, folder: epath.Path, step: int, keeps: Callable[[Line], bool], on_log: OnLog = None
    ) -> None:
        self._folder, self._lines, self._on_log = folder, list[bytes](), on_log
        written = _raw_lines(folder)
        for number, raw in enumerate(written, 1):
            if line := _parsed(raw):
                stays = line["step"] <= step and keeps(line)
            # A kill or a full disk can leave the last line unfinished.
            elif stays := raw.endswith(b"\n") or raw[:9] != b'{"step": '[: len(raw)]:
                message = "%s, line %d, is not one of the run's: it is kept, and not read"
                logging.getLogger("ssjax").warning(message, folder / METRICS, number)
            self._lines += [raw.rstrip(b"\n") + b"\n"] * stays
        if self._lines != written or not written:
            files.write_bytes(folder / METRICS, b"".join(self._lines))
        self._sent, self._sent_at = len(self._lines), time.monotonic()
        self._staging = None if files.is_local(folder) else tempfile.TemporaryDirectory()
        self._events = _tensorboard().SummaryWriter(
            self._staging.name if self._staging else str(folder / EVENTS),
            purge_step=step + 1,
            flush_secs=_FLUSH_SECONDS,
        )

    def write(self, section: str, step: int, values: dict[str, float]) -> None:
        line = (files.to_json({"step": step, **values}) + "\n").encode()
        named = {f"{section}/{name}": float(value) for name, value in values.items()}
        for name, value in named.items():
            self._events.add_scalar(name, value, step)
        if self._staging:
            self._lines.append(line)
            if time.monotonic() - self._sent_at >= _FLUSH_SECONDS:
                self.flush()
        else:
            with open(self._folder / METRICS, "ab") as file:
                file.write(line)
        if self._on_log:
            self._on_log({"step": step, **named})

    def flush(self) -> None:
        if self._sent < len(self._lines):
            self._events.flush()
            self._send()

    def close(self) -> None:
        self._events.close()
        if self._staging:
            with self._staging:
                self._send()

    def _send(self) -> None:
        assert self._staging
        if self._sent < len(self._lines):
            files.write_bytes(self._folder / METRICS, b"".join(self._lines))
        for path in pathlib.Path(self._staging.name).iterdir():
            files.write_bytes(self._folder / EVENTS / path.name, path.read_bytes())
        self._sent, self._sent_at = len(self._lines), time.monotonic()
