import pathlib
import shutil

import pytest

from tests.commands import ssjax, train

EXAMPLES = pathlib.Path(__file__).parents[2] / "examples"
PAIRS = {"red": "Rot!", "green": "Grün", "sky blue": "so blau"}


@pytest.mark.slow
def test_a_model_spells_with_letters_and_needs_no_dataset_afterwards(tmp_path):
    for side, lines in (("source", PAIRS), ("target", PAIRS.values())):
        (tmp_path / side).write_text("\n".join(lines), encoding="utf-8")
    files = [f"--{s}{x}={tmp_path / x}" for s in ("", "test_") for x in ("source", "target")]
    assert ssjax("prepare", *files, "--keep_overlap", f"--out={tmp_path / 'data'}").status == 0
    # The GRU embeds an id past its table as NaN, and Letters has its padding there.
    trained = train(
        tmp_path / "run",
        "multi30k",
        data__path=tmp_path / "data",
        data__tokeniser=f"{EXAMPLES / 'letters.py'}:Letters",
        data__min_count=1,
        data__max_length=8,
        model__kind=f"{EXAMPLES / 'gru.py'}:GRU",
        method__feed="coin_flip",
        optimizer__learning_rate=0.03,
        optimizer__decay_steps=100,
        train__steps=100,
    )
    assert trained.status == 0, trained.err
    shutil.rmtree(tmp_path / "data")
    made = ssjax("generate", f"--workdir={tmp_path / 'run'}", "--trust_code", *PAIRS)
    assert [line["caption"] for line in made.lines] == list(PAIRS.values())
