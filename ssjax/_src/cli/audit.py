"""Replays a run's feed on its checkpoint, and counts targets that contradict their prefix.

Prints the share of contradictory targets, in total and by position, and the worst pairs in words.
An exact task's oracle judges. On real text, --judge names a teacher-forced run.

Example:
  ssjax audit --workdir=runs/coin
"""

from collections.abc import Sequence

from ssjax._src.cli import options

FLAGS: options.FlagTable = {
    **options.CHECKPOINT,
    **options.EVALUATION,
    "split": (["val", "test"], "By default val."),
    "epsilon": (float, "Replay at this epsilon, not at the checkpoint's last one.", None, 0, 1),
}


def run(flags: options.Flags, inputs: Sequence[str]) -> None:
    workdir, wanted = options.required(flags, "workdir"), options.step(flags)
    from ssjax._src import files
    from ssjax._src.evaluation.evaluator import Evaluator
    from ssjax._src.evaluation.replay import audit_run
    from ssjax._src.runs.folder import RunFolder
    from ssjax._src.training import runtime

    runtime.set_up()
    folder = RunFolder(workdir, flags.trust_code, flags.base)
    step = folder.find_step(wanted)
    evaluator = Evaluator.open(folder, flags.split or "val", data=flags.data, judge=flags.judge)
    print(files.to_json(audit_run(evaluator, step, flags.epsilon)))
