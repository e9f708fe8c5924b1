"""Any one change under a finished sweep is redone, is refused, or changes no number.

What a sweep would do is read from its plan. That the other changes have no effect is proved by
making them all at once, in a fresh folder. SSJAX_TEST_SEED draws other values.
"""

import contextlib
import itertools
import os
import random
import shutil

import pytest

from ssjax import lab
from ssjax._src import files
from ssjax._src.errors import UserError
from ssjax._src.settings.fields import DECLARED, DEFAULTS, build, changed, flatten
from ssjax._src.sweeps.jobs import unfinished
from ssjax._src.training.plan import Plan
from tests.commands import ssjax
from tests.sweeps.real_sweeps import jobs_of, result, snapshot
from tests.tuning import config_of, write_base, write_pairs

SOURCES = {
    "numbers_of_mine.py": "EPSILON = 0.5\n",
    "method.py": """
import ssjax
import numbers_of_mine

class Mine:
    def __init__(self, epsilon=None, scale=1.0):
        self.epsilon = scale * (numbers_of_mine.EPSILON if epsilon is None else epsilon)

    def loss(self, keys, decoders, batch, knobs):
        feed = {"feed": ssjax.coin_flip("uniform"), "epsilon": self.epsilon}
        return ssjax.sequence_loss(keys, decoders.model, batch.reference, **feed)
""",
    "measure.py": """
from ssjax import lab
SIZE = lab.Measure("size", "size", None, lambda subject: [len(x) for x in subject.samples])
""",
}
FIELDS = {
    "data.path": "data",
    "data.min_count": 1,
    "model.width": 8,
    "method.checkpoint": "teacher",
    "train.steps": 2,
    "train.batch_size": 8,
    "train.eval_every": 2,
    "optimizer.learning_rate": 0.05,
    "optimizer.warmup_steps": 1,
    "eval.samples": 8,
    "eval.batch_size": 8,
}
SWEPT = FIELDS | {
    "train.init_from": "start",
    "eval.judge": "judge",
    "eval.measures": "measure.py:SIZE",
}
ARMS = ("distillation", "method.py:Mine")
# These lay out the grid, and no run reads them.
LAYOUT = {
    "sweep.methods",
    "sweep.vary",
    "sweep.seeds",
    "sweep.primary",
    "sweep.variants",
    "sweep.cases",
}
TEXTS = {
    "data.path": ["other_data"],
    "data.tokeniser": ["characters", "bpe"],
    "data.prompt": ["Say {source}"],
    "data.chat_template": ["plain"],
    "data.task": ["walk", "copy"],
    "model.kind": ["transformer"],
    "model.name": ["nobody/nothing"],
    "model.revision": ["abc"],
    "method.kind": ["mixce", "unlikelihood"],
    "method.checkpoint": ["judge", "start"],
    "train.init_from": ["", "judge"],
    "train.continue_from": ["judge"],
    "train.select": ["bits_per_byte", "token_error"],
    "eval.tokenize": ["char", "intl"],
    "eval.measures": [""],
    "eval.only": ["nll"],
    "eval.base_text": ["measure.py"],
    "eval.judge": ["", "start"],
}
OPTIONS = {"method.options.epsilon": 0.0, "method.options.scale": 0.5}


def other_value(name, value, chance):
    if isinstance(value, bool):
        return not value
    if isinstance(value, str):
        return chance.choice(
            TEXTS.get(name) or [x for x in DECLARED[name].metadata["choices"] if x != value]
        )
    near = (
        [value + 1, value * 2, value + 2]
        if isinstance(value, int)
        else [value / 2, (value + 1) / 2]
    )
    return chance.choice(
        [x for x in near if x != value and DECLARED[name].metadata["range"].holds(x)]
    )


def prepare(folder, seed):
    lines = random.Random(seed).sample([*map(" ".join, itertools.product("abcd", repeat=4))], 48)
    for number, split in enumerate(("train", "val", "test")):
        (folder.parent / f"{split}.txt").write_text("\n".join(lines[number::3]))
    shutil.rmtree(folder, ignore_errors=True)
    given = ["--text=train.txt", "--val_text=val.txt", "--test_text=test.txt", f"--out={folder}"]
    assert ssjax("prepare", *given).status == 0


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    root = tmp_path_factory.mktemp("finished")
    with contextlib.chdir(root), pytest.MonkeyPatch.context() as patch:
        patch.setattr("ssjax._src.sweeps.sweep.write_report", lambda workdir: "")
        for name, source in SOURCES.items():
            (root / name).write_text(source)
        prepare(root / "other_data", 1)
        prepare(root / "data", 0)
        for seed, name in enumerate(("start", "teacher", "judge"), 5):
            lab.train(build(FIELDS | {"seed": seed}), name)
        lab.sweep(build(SWEPT), "sweep", methods=ARMS, seeds=1)
        yield root


def outcome(arm, changes=None):
    config = changed(build(SWEPT), changes or {})
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Plan, "check_code", lambda self: None)
            planned = jobs_of("sweep", config, method=arm)
    except UserError:
        return "refused"
    return "redone" if unfinished(planned) else "stands"


@pytest.mark.parametrize(
    "arm", [pytest.param(x, marks=[pytest.mark.slow] * (x == "distillation")) for x in ARMS]
)
def test_a_changed_field_or_option_is_redone_refused_or_without_effect(finished, arm):
    chance, before = (
        random.Random(os.environ.get("SSJAX_TEST_SEED", 0)),
        snapshot(finished / "sweep"),
    )
    values = flatten(build(SWEPT))
    changes = {
        name: other_value(name, values[name], chance) for name in DEFAULTS if name not in LAYOUT
    }
    changes |= OPTIONS if ".py" in arm else {}
    assert outcome(arm) == "stands"
    outcomes = {name: outcome(arm, {name: value}) for name, value in changes.items()}
    assert snapshot(finished / "sweep") == before
    assert set(outcomes.values()) == {"stands", "redone", "refused"}
    assert outcomes["eval.prefix_tokens"] == "redone"

    idle = {name: changes[name] for name in changes if outcomes[name] == "stands"}
    name = arm.rpartition(":")[2]
    lab.sweep(build(SWEPT | idle), name, methods=[arm], seeds=1)
    old, new = (result(finished / folder, name)["scores"] for folder in ("sweep", name))
    numbers = {key: value for key, value in old.items() if isinstance(value, float)}
    assert {"nll", "regret", "size"} <= numbers.keys()
    assert {key: new[key] for key in numbers} == pytest.approx(numbers, rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("keeps_run", [True, False], ids=["with its run", "a result alone"])
def test_another_chat_template_or_none_is_refused_and_a_moved_one_is_not(tmp_path, keeps_run):
    """Only a pretrained model reads these fields. Its result is written with no training."""
    text = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    text += "{% if add_generation_prompt %}assistant: {% endif %}"
    own, moved, other = (tmp_path / name / "chat.jinja" for name in ("own", "moved", "other"))
    for path, content in ((own, text), (moved, text), (other, f"Chat. {text}")):
        files.write_text(path, content)
    data, base = write_pairs(tmp_path / "pairs"), write_base(tmp_path / "base")
    chat = config_of(data, base, data__as_chat=True, data__chat_template=str(own))

    def planned(changes):
        return jobs_of(tmp_path / "sweep", changed(chat, changes))[0]

    job = planned({})
    assert str(tmp_path) not in files.to_json(job.wanted.record())
    bare = {"format": 2, "seed": 0, "scores": {}, "implied": {}}
    files.write_json(job.result_file, bare | job.wanted.record())
    if keeps_run:
        job.folder.write(job.config, job.run.plan.corpus, None, None)
    assert planned({}).result()
    assert planned({"data.chat_template": str(moved)}).result()
    templates = [{"data.chat_template": x} for x in ("auto", "plain", str(other))]
    for changes in ({"data.as_chat": False}, *templates):
        with pytest.raises(UserError, match="use a new --workdir"):
            planned(changes)
    own.write_text(other.read_text())
    with pytest.raises(UserError, match="use a new --workdir"):
        planned({})


@contextlib.contextmanager
def for_a_while(path):
    kept = path.with_name("kept")
    (shutil.copytree if path.is_dir() else shutil.copy)(path, kept)
    try:
        yield
    finally:
        shutil.rmtree(path, ignore_errors=True)
        kept.replace(path)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("method.py", ["stands", "refused"]),
        ("numbers_of_mine.py", ["stands", "refused"]),
        ("measure.py", ["redone", "redone"]),
        ("data", ["refused", "refused"]),
        ("start", ["redone", "redone"]),
        ("teacher", ["redone", "stands"]),
        ("judge", ["redone", "redone"]),
    ],
)
def test_a_changed_file_dataset_or_model_reaches_the_arms_that_use_it(finished, name, expected):
    path = finished / name
    with for_a_while(path):
        if name in SOURCES:
            path.write_text(SOURCES[name] + "EPSILON = 0.25\n")
        elif name == "data":
            prepare(path, 2)
        else:
            shutil.rmtree(path)
            shutil.copytree(finished / ("start" if name == "judge" else "judge"), path)
        assert list(map(outcome, ARMS)) == expected


@pytest.mark.parametrize("name", ["start", "teacher", "judge"])
def test_a_finished_sweep_goes_on_once_a_model_that_it_used_is_gone(finished, name):
    field = next(field for field in SWEPT if SWEPT[field] == name)
    with for_a_while(finished / name):
        (finished / name).rename(finished / f"moved_{name}")
        before = snapshot(finished / "sweep/results")
        lab.sweep(build(SWEPT), "sweep", methods=ARMS, seeds=1)
        assert snapshot(finished / "sweep/results") == before
        assert outcome(ARMS[0], {field: f"moved_{name}"}) == "stands"
        assert outcome(ARMS[0], {field: "misspelt"}) == "refused"
        with pytest.raises(UserError, match="not a run folder"):
            lab.sweep(build(SWEPT), "sweep", methods=ARMS, seeds=2)
