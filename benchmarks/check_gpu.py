"""Checks and measures ssjax on this machine's GPU, and writes one JSON file. It needs no network.

Stages run one after another, so that each is timed on a quiet machine, and the file is written
after each. A stage that is still running at --seconds is stopped, and fails. It exits with 1 if any
stage fails. Without PyTorch, `benchmark` times ssjax alone.

  benchmarks/check_gpu.sh [--out=gpu.json] [--stages=agreement,benchmark,llama,vmap]
  benchmarks/check_gpu.sh --platform=cpu --small
"""

import contextlib
import importlib.util
import json
import os
import pathlib
import signal
import subprocess
import sys
import time
from typing import Any

import timing

_HERE = pathlib.Path(__file__).parent
# Each stage's script, its arguments, and those for --small.
_STAGES = {
    "agreement": ("check_agreement.py", "", "--small"),
    "benchmark": ("step.py", "--rounds=3", "--rounds=1 --cases=forcing"),
    "llama": ("llama.py", "", "--size=tiny --rows=2 --tokens=8 --cases=lora"),
    "vmap": ("overheads.py", "vmap", "vmap --steps=25"),
}
_DESCRIBE = """import jax, json
print(json.dumps({"jax": jax.__version__, "devices": [x.device_kind for x in jax.devices()]}))"""


def run(arguments: list[str], platform: str, deadline: float) -> dict[str, Any]:
    """The JSON on the last line that a Python program prints, and how it went."""
    began = time.monotonic()
    # PyTorch shares the GPU, so JAX must not claim most of it.
    settings = {"JAX_PLATFORMS": platform, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    with subprocess.Popen(
        [sys.executable, *arguments],
        env=os.environ | settings | {"HF_HUB_OFFLINE": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=max(deadline - began, 0))
        finally:
            is_late = process.poll() is None
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # With the commands that it has started.
        out, errors = process.communicate()
    found: dict[str, Any] = {"passed": not process.returncode, "seconds": time.monotonic() - began}
    with contextlib.suppress(ValueError):
        found["results"] = json.loads(out.rstrip().rpartition("\n")[2])
    if process.returncode:
        found["error"] = "it ran out of time; raise --seconds" if is_late else errors[-4000:]
    return found


def main() -> None:
    parser = timing.parser_of(__doc__)
    parser.add_argument("--out", type=pathlib.Path, default="gpu.json")
    timing.add_choices(parser, "--stages", _STAGES)
    parser.add_argument("--platform", default="cuda", help="as in JAX_PLATFORMS")
    parser.add_argument("--small", action="store_true", help="fewer and smaller cases, for a CPU")
    parser.add_argument("--seconds", type=float, default=480, help="for all stages together")
    options = parser.parse_args()
    names, deadline = options.stages, time.monotonic() + options.seconds
    if not options.out.parent.is_dir() or options.out.is_dir():
        parser.error(f"--out={options.out} must name a file in a folder that exists")
    machine = run(["-c", _DESCRIBE], options.platform, deadline)
    if not machine["passed"]:
        cause = machine["error"].strip().rpartition("\n")[2]
        parser.error(f"JAX has no {options.platform} device here ({cause}); see --platform")
    found = {"machine": machine["results"] | {"cores": os.cpu_count()}, "small": options.small}
    for name in names:
        script, *arguments = _STAGES[name]
        command = [str(_HERE / script), *arguments[options.small].split()]
        if name == "benchmark" and not importlib.util.find_spec("torch"):
            command.append("--alone")
        found[name] = run(command, options.platform, deadline)
        options.out.write_text(json.dumps(found, indent=1) + "\n")
        print(f"{name}: {'passed' if found[name]['passed'] else 'FAILED'}", flush=True)
    sys.exit(0 if all(found[name]["passed"] for name in names) else 1)


if __name__ == "__main__":
    main()
