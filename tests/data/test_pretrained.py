"""The ids of a pretrained model's prompts and completions."""

import itertools
import json

import pytest
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

from ssjax._src.core.decoder import TokenRules
from ssjax._src.data.pretrained import BaseTokeniser
from ssjax._src.data.tokenisers import CheckedTokeniser
from ssjax._src.errors import UserError
from ssjax._src.settings.fields import parse_value
from tests.models.tiny import END, START, write_tiny


def opened(folder, prompt="{source}\n", texts=(), **options):
    """With no prompt, it is for plain text."""
    kind = "source" if prompt else "none"
    state = BaseTokeniser.learn(texts, str(folder), prompt, kind, **options)
    return CheckedTokeniser(BaseTokeniser, state)


def prompt_ids(tokeniser, source):
    return tokeniser.own.prompt(source)


def published(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


@pytest.mark.parametrize("family", ["gpt2", "llama", "qwen2"])
@pytest.mark.parametrize("source", ["a b", "ends in a space ", "line\n", "é猫", "{x} {source}"])
def test_a_prompt_has_the_ids_that_the_published_tokeniser_gives(tmp_path, family, source):
    folder = write_tiny(tmp_path, family)
    expected = published(folder).encode(f"{{a}} {source}: ").ids
    assert prompt_ids(opened(folder, "{a} {source}: "), source) == expected
    assert expected.count(START) == (family == "llama")


def test_a_start_token_in_the_template_is_not_doubled(tmp_path):
    folder = write_tiny(tmp_path, "llama")
    ids = prompt_ids(opened(folder, "<|start|>{source}"), "a")
    assert ids == [START, published(folder).token_to_id("a")]


def test_a_special_token_is_one_in_the_template_and_text_in_a_source(tmp_path):
    tokeniser = opened(write_tiny(tmp_path), "<|end|>{source}<|end|>")
    first, *text, last = prompt_ids(tokeniser, "a<|end|>")
    assert (first, last) == (END, END)
    assert tokeniser.decode(text) == "a<|end|>"


def test_an_empty_prompt_is_the_start_token(tmp_path):
    assert prompt_ids(opened(write_tiny(tmp_path), "{source}"), "") == [END]


def write_spaced(folder, style):
    """A tokeniser that joins a space to the word after it, in one of the published styles."""
    space, newline = ("Ġ", "Ċ") if style.startswith("bytes") else ("▁", "\n")
    merges = [(space, "a"), (space, "b"), ("i", "t"), (space, "it")]
    pieces = ["</s>", "<turn>", space, newline, *"abit:", *map("".join, merges)]
    made = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, merges))
    if style.startswith("bytes"):
        made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=style != "bytes")
        made.decoder = decoders.ByteLevel()
    elif style == "prepend":
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        made.normalizer = normalizers.Sequence(steps)
        steps = [decoders.Replace("▁", " "), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
        made.decoder = decoders.Sequence(steps)
    else:
        made.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=style)
        made.decoder = decoders.Metaspace(prepend_scheme=style)
    made.add_special_tokens(["</s>", "<turn>"])
    made.save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text('{"eos_token_id": 0}')
    return made


@pytest.mark.parametrize("style", ["prepend", "first", "always", "bytes", "bytes and a space"])
@pytest.mark.parametrize("template", ["{source}\n", "{source}", "{source}: ", "{source}<turn>"])
def test_a_row_has_the_ids_of_its_prompt_and_completion_as_one_text(tmp_path, style, template):
    whole = write_spaced(tmp_path, style)
    tokeniser = opened(tmp_path, template)
    for source, completion in itertools.product(["a", " a b"], ["it b", " it", "    a\n"]):
        expected = whole.encode(template.replace("{source}", source) + completion).ids
        ids = tokeniser.encode(completion)
        assert [*prompt_ids(tokeniser, source), *ids] == expected
        # After a special token, some give "it" and " it" the same ids.
        assert tokeniser.decode(ids) == completion or template.endswith("<turn>")


def test_plain_text_begins_as_the_tokeniser_begins_any_text(tmp_path):
    whole = write_spaced(tmp_path, "prepend")
    assert opened(tmp_path, "").encode("it b") == whole.encode("it b").ids


def test_the_state_of_an_earlier_release_keeps_its_ids(tmp_path):
    alone = write_spaced(tmp_path, "prepend")
    state = json.loads(opened(tmp_path, "{source}: ").state)
    keys = ("tokenizer", "start", "end", "lead", "prompt")
    tokeniser = CheckedTokeniser(BaseTokeniser, {key: state[key] for key in keys})
    assert tokeniser.encode("it") == alone.encode("it").ids
    assert prompt_ids(tokeniser, " a\n") == alone.encode("a: ").ids
    assert tokeniser.rules == TokenRules()


def test_where_most_texts_have_markers_the_user_must_say_what_they_are(tmp_path):
    whole, texts = write_spaced(tmp_path, "first"), ["a", "<turn>a</s><turn>b", "b</s>"]
    assert opened(tmp_path, texts=texts[:2])
    with pytest.raises(UserError, match=r"2 of 3 .* <turn>\. Set data.special_tokens=ids"):
        opened(tmp_path, texts=texts)
    assert 1 not in opened(tmp_path, texts=texts, special_tokens="text").encode(texts[1])

    tokeniser = opened(tmp_path, texts=texts, special_tokens="ids")
    (row,) = tokeniser.rows([tokeniser.reference("it</s><turn> b</s>\n")]).padded()
    ids = [*prompt_ids(tokeniser, "<turn>a"), *row]
    assert ids == whole.encode("<turn>a\nit</s><turn> b</s>").ids
    assert tokeniser.decode(row) == "it</s><turn> b"


def test_plain_text_that_spells_its_start_and_end_has_each_once(tmp_path):
    tokeniser = opened(write_tiny(tmp_path, "llama"), "", special_tokens="ids")
    assert tokeniser.reference("<|start|>a<|end|>") == "a"


def test_every_file_s_end_tokens_count_and_none_stands_within_a_target(tmp_path):
    write_spaced(tmp_path, "first")
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [1, 0]}')
    tokeniser = opened(tmp_path, special_tokens="ids")
    assert (tokeniser.end, tokeniser.rules.other_ends) == (0, (1,))
    assert tokeniser.reference("a<turn>") == "a"
    with pytest.raises(UserError, match="holds <turn>, at which the model ends a text"):
        tokeniser.encode("a<turn>b")


def test_padding_has_an_id_of_its_own_where_the_model_pads_with_its_end(tmp_path):
    edit(write_tiny(tmp_path) / "tokenizer_config.json", lambda x: x.update(pad_token="<|end|>"))
    tokeniser = opened(tmp_path)
    assert (tokeniser.end, tokeniser.pad, tokeniser.size) == (END, END + 1, END + 1)
    rows = tokeniser.rows(["abc", "a<|end|>", ""]).padded()
    assert (rows == END).sum(1).tolist() == [1, 1, 1]


def test_the_model_s_config_gives_an_end_that_the_tokeniser_lacks(tmp_path):
    write_tiny(tmp_path, "qwen2", eos_token_id=[END, 3], bos_token_id=None)
    (tmp_path / "tokenizer_config.json").unlink()
    tokeniser = opened(tmp_path)
    assert (tokeniser.start, tokeniser.end, tokeniser.size) == (END, END, END + 1)
    edit(tmp_path / "config.json", lambda config: config.pop("eos_token_id"))
    with pytest.raises(UserError, match="names no end token"):
        opened(tmp_path)


def test_a_flag_can_spell_a_line_break():
    assert parse_value("data.prompt", r"{source}\nC:\\new \d") == "{source}\nC:\\new \\d"
