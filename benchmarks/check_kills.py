"""Kills a run at random moments, and checks that it ends bit for bit as an unbroken one.

The run saves every five steps, so most kills land inside a save.

  python benchmarks/check_kills.py --kills=20
"""

import argparse
import json
import pathlib
import random
import re
import subprocess
import sys
import tempfile
import time

from ssjax._src.runs.folder import RunFolder

_FIELDS = {
    "data.train_size": 200,
    "data.eval_size": 16,
    "model.width": 16,
    "model.dropout": 0.1,
    "method.schedule.kind": "linear",
    "method.schedule.end": 100,
    "train.batch_size": 8,
    "train.log_every": 1,
    "train.checkpoint_every": 5,
    "train.eval_every": 10,
}


def launch(workdir: pathlib.Path, steps: int) -> subprocess.Popen:
    fields = [f"--config.{name}={x}" for name, x in (_FIELDS | {"train.steps": steps}).items()]
    command = [sys.executable, "-m", "ssjax", "train", "--config=walk", f"--workdir={workdir}"]
    return subprocess.Popen([*command, *fields], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)


def newest_step(workdir: pathlib.Path) -> int:
    return max(RunFolder(workdir).checkpoints.steps(), default=0)


def finish(workdir: pathlib.Path, steps: int) -> tuple[dict[str, int], bytes]:
    """The last checkpoint's checksums, and the log."""
    process = launch(workdir, steps)
    errors = process.communicate()[1]
    if process.returncode:
        sys.exit(errors.decode())
    record = json.loads((workdir / f"checkpoints/{steps}/progress/metadata").read_text())
    log = (workdir / "metrics.jsonl").read_bytes()
    return record["checksums"], re.sub(rb'"tokens_per_second": [^,}]+', b"", log)


def kill_once(workdir: pathlib.Path, delay: float) -> bool:
    """Kills `delay` seconds after the run's next save. Returns whether that cut a save short."""
    before, process = newest_step(workdir), launch(workdir, 10**6)
    while newest_step(workdir) == before:
        if process.poll() is not None:
            sys.exit(process.communicate()[1].decode())
        time.sleep(0.01)
    time.sleep(delay)
    process.kill()
    process.communicate()
    return any(not path.name.isdecimal() for path in (workdir / "checkpoints").iterdir())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    kills, delays = parser.parse_args().kills, random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        broken, unbroken = pathlib.Path(scratch, "broken"), pathlib.Path(scratch, "unbroken")
        inside_saves = sum(kill_once(broken, delays.uniform(0, 0.7)) for _ in range(kills))
        steps = newest_step(broken) + 10
        same = finish(broken, steps) == finish(unbroken, steps)
    print(json.dumps({"kills": kills, "inside_saves": inside_saves, "steps": steps, "same": same}))
    sys.exit(0 if same else 1)


if __name__ == "__main__":
    main()
