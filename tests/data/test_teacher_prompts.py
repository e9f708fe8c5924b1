import pytest

from ssjax._src.errors import UserError
from ssjax._src.models.pretrained.decoding import unshared_tokens
from ssjax._src.training.plan import Plan
from tests import chats, tuning

ROWS = [
    {"source": "a", "target": "x", "hint": "h1"},
    {"source": "a", "target": "yz", "hint": "h1"},
    {"source": "b<|stop|>", "target": "{source}", "hint": 2},
]
OTHER = "{% for m in messages %}[{{ m.content }}]{% endfor %}{{ '>' if add_generation_prompt }}"


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return chats.write_chat_model(tmp_path_factory.mktemp("base") / "model", n_positions=128)


def read(plan):
    """Each row's prompt, and how many end-of-turn tokens it has."""
    plan = plan.taught_by(plan.teacher.manifest) if plan.teacher else plan
    rows = plan.split.teacher_prompts
    return rows and [(plan.corpus.tokeniser.own.decode(x), x.count(258)) for x in rows.lists()]


def plan_of(data, base, template, kind="self_distillation", **fields):
    given = {"method__kind": kind, "method__options__teacher_prompt": template}
    return Plan.of(tuning.config_of(data, base, **given, **fields))


def test_each_row_s_teacher_sees_its_own_target_and_users_text_stays_text(tmp_path, base):
    data = chats.write_rows(tmp_path, ROWS, kind="pairs")
    plan = plan_of(data, base, "{hint} {target}|{source}|{prompt}", data__prompt="Q: {source}\n")
    assert read(plan) == [
        ("h1 x|a|Q: a\n", 0),
        ("h1 yz|a|Q: a\n", 0),
        ("2 {source}|b<|stop|>|Q: b<|stop|>\n", 0),
    ]
    with pytest.raises(UserError, match=r"names \{answer\}; choose from prompt, source, target, "):
        plan_of(data, base, "{answer} {prompt}")


def test_in_a_conversation_it_takes_the_place_of_the_last_question(tmp_path, base):
    data = chats.write_rows(tmp_path, [chats.turns("ab", "x", "cd", "yz")])
    first = "<|turn|>user\nab<|stop|>\n<|turn|>assistant\nx<|stop|>\n"
    assert read(plan_of(data, base, "{prompt}={target}")) == [
        ("<|turn|>user\nab=x<|stop|>\n<|turn|>assistant\n", 1),
        (first + "<|turn|>user\ncd=yz<|stop|>\n<|turn|>assistant\n", 3),
    ]


def test_a_published_teacher_reads_a_conversation_through_its_own_template(tmp_path, base):
    data = chats.write_rows(tmp_path, [chats.turns("ab", "x", "cd", "yz")])
    other = chats.write_chat_model(tmp_path / "other", n_positions=128)
    assert read(plan_of(data, base, "", "gkd", method__checkpoint=str(other))) is None
    (other / "chat_template.jinja").write_text(OTHER)
    found = read(plan_of(data, base, "", "gkd", method__checkpoint=str(other)))
    assert found == [("[ab]>", 0), ("[ab][x][cd]>", 0)]
    given = {"method__target": "checkpoint", "method__checkpoint": str(other)}
    with pytest.raises(UserError, match="another chat template than this run"):
        read(Plan.of(tuning.config_of(data, base, **given)))


def test_a_batch_s_bounds_hold_prompts_whose_common_beginning_is_run_once(tmp_path, base):
    rows = [{"source": "ab" * n, "target": "x" * n} for n in range(1, 9)]
    data, fields = chats.write_rows(tmp_path, rows, kind="pairs"), {"model__dropout": 0.0}
    plan = plan_of(data, base, "{prompt}{target}", data__prompt="Say more of: {source}", **fields)
    vars(plan)["is_small"] = False
    for batch in map(plan.batches(plan.split).__getitem__, range(20)):
        for ids, bound in [
            (batch.source, batch.source_capacity),
            (batch.teacher_source, batch.teacher_capacity),
        ]:
            real = ids != plan.corpus.tokeniser.pad
            assert batch.shares_prompts and unshared_tokens(ids, real) <= bound < real.sum()
