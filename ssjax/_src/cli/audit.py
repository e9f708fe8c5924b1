"""Replays a run's feed on its checkpoint, and counts targets that contradict their prefix.

Prints the share of contradictory targets, in total and by position, and the worst pairs in words.
An exact task's oracle judges. On real text, --judge names a teacher-forced run.

Example:
  ssjax audit --workdir=runs/coin
"""

from collections.abc import Sequence

from absl import flags as absl_flags

from ssjax._src.cli import options


def define_flags(flags: absl_flags.FlagValues) -> None:
    options.define_checkpoint(flags, "best (on validation), latest, or a step")
    options.define_evaluation(flags, "val")
    description = "Replay at this epsilon, not at the one of the checkpoint's last update."
    absl_flags.DEFINE_float("epsilon", None, description, 0, 1, flag_values=flags)


def run(flags: absl_flags.FlagValues, inputs: Sequence[str]) -> None:
    workdir, wanted = options.workdir(flags), options.step(flags)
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
