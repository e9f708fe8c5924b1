"""Runs tiny sweeps, and looks at or damages what they leave."""

import csv
import json

from ssjax._src import files
from ssjax._src.sweeps.grid import Grid
from ssjax._src.sweeps.planning import make_jobs
from tests.commands import flags, ssjax


def sweep(workdir, methods, more=(), *, seeds=1, status=0, **fields):
    grid = (f"--methods={methods}", f"--seeds={seeds}")
    finished = ssjax("sweep", *flags(workdir, **fields), *grid, *more)
    assert status in (None, finished.status), finished.err
    return finished


def jobs_of(workdir, config, seeds=1, method="teacher_forcing"):
    """What a sweep would do. Nothing is trained or written."""
    return make_jobs(files.absolute(workdir), config, Grid(config, [method], seeds=seeds).arms())


def table(workdir, name="runs.csv"):
    """A CSV file's rows, less the empty cells and the times, which no two runs share."""
    rows = csv.DictReader((workdir / name).read_text(encoding="utf-8").splitlines())
    times = ("train_seconds", "time_ratio")
    return [{k: x for k, x in row.items() if x and not k.startswith(times)} for row in rows]


def result(workdir, arm, seed=0):
    return json.loads((workdir / f"results/{arm}/seed{seed}.json").read_text())


def snapshot(folder):
    paths = [path for path in folder.rglob("*") if path.is_file()]
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in paths}


def damage(checkpoint):
    """Empties the files that hold a step's weights."""
    paths = [path for path in checkpoint.glob("parameters/**/d/*") if path.is_file()]
    assert paths
    for path in paths:
        path.write_bytes(b"")
