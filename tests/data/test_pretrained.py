"""The ids of a pretrained model's prompts and completions."""

import json

import pytest
from tokenizers import Tokenizer

from ssjax._src.data.pretrained import Pretrained
from ssjax._src.data.tokenisers import CheckedTokeniser, encode_rows
from ssjax._src.errors import UserError
from ssjax._src.settings.fields import parse_value
from tests.models.tiny import END, START, write_tiny


def opened(folder, prompt="{source}\n"):
    return CheckedTokeniser(Pretrained, Pretrained.learn([], str(folder), prompt, "source"))


def prompt_ids(tokeniser, source):
    return tokeniser.source_rows([source])[0].tolist()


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


def test_no_token_merges_across_the_end_of_a_prompt(tmp_path):
    def add_merge(spec):
        spec["model"]["vocab"]["Ġb"] = spec["model"]["vocab"].pop("~")
        spec["model"]["merges"] = [["Ġ", "b"]]

    edit(write_tiny(tmp_path) / "tokenizer.json", add_merge)
    assert published(tmp_path).encode("a b").tokens == ["a", "Ġb"]
    tokeniser = opened(tmp_path, "{source} ")
    ids = [*prompt_ids(tokeniser, "a"), *encode_rows(tokeniser, ["b"])[0]]
    assert [tokeniser.names[token] for token in ids] == ["a", "Ġ", "b", "<end>"]


def test_padding_has_an_id_of_its_own_where_the_model_pads_with_its_end(tmp_path):
    edit(write_tiny(tmp_path) / "tokenizer_config.json", lambda x: x.update(pad_token="<|end|>"))
    tokeniser = opened(tmp_path)
    assert (tokeniser.end, tokeniser.pad, tokeniser.size) == (END, END + 1, END + 1)
    rows = encode_rows(tokeniser, ["abc", "a<|end|>", ""])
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
