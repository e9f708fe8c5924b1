"""What a page says of each token, for hand-made models, and the command that writes the page."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

import ssjax as library
from ssjax._src.data.bpe import Bpe
from ssjax._src.data.tokenisers import CheckedTokeniser
from ssjax._src.evaluation.samples import pieces, samples_of
from ssjax._src.inference.runner import Trained
from ssjax._src.inference.traces import MOST_THROWN
from ssjax._src.inference.wrappers import Around
from ssjax._src.measures.catalogue import BUILT_IN
from ssjax._src.measures.scoring import score
from tests.commands import ssjax
from tests.measures.subjects import subject_of
from tests.measures.test_distribution import Table, copier, setting
from tests.reports.pages import unpacked
from tests.tuning import write_base


def traced(model, *keys, **fields):
    corpus, runner, _ = setting("copy", 256)
    runner = dataclasses.replace(runner, split=runner.split.thinned(256))
    subject = subject_of(corpus, runner, model, samples=256, **fields)
    scored = score([BUILT_IN[key] for key in keys], subject)
    return subject, samples_of(subject, scored, with_references=False)


def spelt(text, samples):
    return "".join(samples["names"][token] for token in text["tokens"])


def test_each_token_has_its_probability_its_rival_and_its_verdict():
    subject, samples = traced(copier(0.75))
    assert [spelt(x["text"], samples) for x in samples["items"]] == [
        f"{text}<end>" for text in subject.samples
    ]
    assert len(set(subject.samples)) == 4
    for item, drawn in zip(samples["items"], subject.samples, strict=True):
        (first, second), text = drawn.split(), item["text"]
        chance, (rival, theirs) = 0.75 if first == second else 0.25, text["rivals"][1]
        assert text["chances"] == [0.5, chance, 1]
        assert (samples["names"][rival], theirs) == (str(1 - int(second)), 1 - chance)
        assert text["rivals"][2] == []
        assert text.get("impossible") == (None if first == second else 1)
        assert item["values"]["valid"] == (first == second)


@dataclasses.dataclass(frozen=True)
class Blendable(Table):
    def shapes(self):
        return {}

    def decoder(self, table, source, *, length):
        return library.Decoder(
            state=jnp.zeros(len(source)),
            embed=lambda tokens: jnp.eye(5)[tokens],
            step=lambda state, inputs, position: (state, inputs @ table[position]),
            readout=jnp.log,
        )


def test_the_guard_is_marked_where_the_probability_is_below_its_threshold():
    # The threshold is 1.5 over five tokens, which lies between 1/4 and 1/2.
    model = Trained(Blendable(), copier(0.75).parameters)
    _, samples = traced(model, guard=1.5, guard_top_k=0, temperature=1.0)
    marks = {(x["text"]["chances"][1], *x["text"]["guarded"]) for x in samples["items"]}
    assert marks == {(0.75,), (0.25, 1)}


@dataclasses.dataclass(frozen=True)
class Picky(Around):
    """Throws an attempt away as soon as it has read the word 1."""

    block: int = 0
    erasing = "retries"

    def steps_after(self, prompt):
        return 10**6

    def shapes(self):
        return {}

    def decoder(self, table, source, *, length):
        plain = library.Decoder(
            state=jnp.zeros(len(source)),
            embed=jnp.asarray,
            step=lambda state, x, at: (state, jnp.c_[table[at, x], x == 4]),
            readout=lambda features: jnp.log(features[:, :5]),
        )

        def keep(features):
            return jnp.repeat(30 - 60 * features[:, 5:], 2, 1)

        return library.retrying(plain, keep, lambda x: x[:, 0], attempts=4, block=self.block)


@pytest.mark.parametrize("block", [0, 1])
def test_the_attempts_that_were_thrown_away_are_those_that_the_sampler_paid_for(block):
    model = Trained(Picky(None, block), copier(0.5).parameters)
    subject, samples = traced(model, "attempts", temperature=1.0)
    assert set(subject.outputs) == {"0 0"}
    thrown = {
        (x["start"], spelt(x, samples)) for y in samples["items"] for x in y.get("thrown", [])
    }
    assert thrown == ({(0, "1"), (1, " 1")} if block else {(0, "1"), (0, "0 1")})
    counts = np.array([len(item.get("thrown", [])) for item in samples["items"]])
    paid = np.array([item["values"]["attempts"] for item in samples["items"]])
    paid = np.round((paid - 1) * (3 if block else 1))
    assert (counts == paid)[paid <= MOST_THROWN].all() and (counts <= paid).all()


def test_pieces_add_up_to_the_text_though_a_character_takes_several_tokens():
    tokeniser = CheckedTokeniser(Bpe, Bpe.learn(["to be", "to do"], vocabulary_size=260))
    found = list(pieces(tokeniser, [*tokeniser.encode("to 猫 é"), tokeniser.end]))
    assert found == ["to", " ", "", "", "猫", " ", "", "é", "<end>"]


def test_a_published_model_on_a_text_gets_an_answer_and_its_passages(tmp_path):
    (book := tmp_path / "book.txt").write_text("A <b>bold</b> start, and the rest. " * 9)
    given = [f"--model={write_base(tmp_path / 'base')}", f"--text={book}", "--samples=8"]
    done = ssjax("evaluate", *given, f"--page={tmp_path / 'page.html'}")
    page = (tmp_path / "page.html").read_text()
    assert f"It loses {done.json['entropy_drift_parts']['data']:.2f} nats a token" in page
    assert "exposure bias" in done.err and page.count("data:image/svg+xml") == 2
    data = unpacked(page)
    names = data["arms"][0]["names"]
    for item in data["items"]:
        rest = "".join(names[token] for token in item["texts"][0]["reference"]["tokens"])
        assert item["source"] + rest.removesuffix("<end>") in book.read_text()
    assert [item["id"] for item in data["items"]] == ["passage 1", "passage 2", "passage 3"]


@pytest.mark.parametrize("taken", ["mine.html", "."])
def test_a_page_replaces_nothing_of_the_user_s(tmp_path, taken):
    (tmp_path / "mine.html").write_text("<p>mine")
    done = ssjax("evaluate", "--workdir=run", f"--page={tmp_path / taken}")
    assert done.status == 2 and "--page" in done.err
    assert (tmp_path / "mine.html").read_text() == "<p>mine"
