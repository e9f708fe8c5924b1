"""`characters`, `bpe` and Hugging Face tokenisers, as the lab holds them."""

import json

import huggingface_hub
import pytest
import tokenizers
from hypothesis import example, given
from hypothesis import strategies as st
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from ssjax._src.data.bpe import Bpe
from ssjax._src.data.characters import Characters
from ssjax._src.data.hugging_face import HuggingFace
from ssjax._src.data.tokenisers import CheckedTokeniser, unknown_warning
from ssjax._src.errors import UserError

TEXTS = [
    "L'été,  à\u00a0Paris : « 12,5 € »\tfin.\r\n",
    "两只狗在草地上跑。",
    "ශ්\u200dරී ලංකාව",
    "दो कुत्ते दौड़ते हैं",
    "می\u200cشود",
    "e\u0301 ﬁ 👩\u200d👧 \ufffd Ġ▁",
    " <unk> <pad><start> <end> </s> <|endoftext|> ",
]
KNOWN = sorted(set("".join(TEXTS)))
CHARACTERS = CheckedTokeniser(Characters, Characters.learn(TEXTS))
BPE = CheckedTokeniser(Bpe, Bpe.learn(TEXTS * 2, 400))


@pytest.mark.parametrize("tokeniser", [CHARACTERS, BPE], ids=["characters", "bpe"])
@given(st.lists(st.sampled_from([*KNOWN, *TEXTS])).map("".join))
@example("".join(TEXTS))
def test_any_text_of_known_characters_comes_back(tokeniser, text):
    ids = tokeniser.encode(text)
    assert tokeniser.decode([*ids, tokeniser.end, *ids]) == text
    assert tokeniser.unknown not in ids
    assert unknown_warning(tokeniser, [text]) is None


@given(st.text())
def test_bpe_knows_every_character(text):
    assert BPE.decode(BPE.encode(text)) == text
    assert unknown_warning(BPE, [text]) is None


@given(st.text(st.sampled_from(KNOWN) | st.characters(codec="utf-8")))
@example("a" * 500 + "Ж")
def test_characters_says_how_many_it_did_not_know_and_gives_back_the_others(text):
    back = "".join(each if each in KNOWN else "\ufffd" for each in text)
    assert CHARACTERS.decode(CHARACTERS.encode(text)) == back
    unknown, warning = sum(x not in KNOWN for x in text), unknown_warning(CHARACTERS, [text])
    assert (warning is None) == (unknown == 0)
    assert not unknown or warning.startswith(f"{unknown} of {len(text)} source characters")


def test_bpe_merges_the_commonest_pair_first_and_stops_at_its_size():
    texts = ["ab"] * 4 + ["cd"] * 3 + ["ef"] * 2 + ["gh"]
    for size, merged in [(258, 0), (259, 1), (260, 2), (1000, 3)]:
        tokeniser = CheckedTokeniser(Bpe, Bpe.learn(texts, size))
        lengths = [len(tokeniser.encode(text)) for text in ("ab", "cd", "ef", "gh")]
        assert (tokeniser.size, lengths) == (258 + merged, [1] * merged + [2] * (4 - merged))


def test_bpe_does_not_depend_on_the_order_of_the_texts():
    assert Bpe.learn(TEXTS[::-1] * 2, 400) == json.loads(BPE.state)


@pytest.mark.parametrize("word", ["कुत्ते", "ශ්\u200dරී", "می\u200cشود"])
def test_a_common_word_with_marks_is_one_token_of_bpe(word):
    assert len(CheckedTokeniser(Bpe, Bpe.learn([word] * 2, 400)).encode(word)) == 1


def test_half_a_character_is_refused():
    with pytest.raises(UserError, match="not valid Unicode"):
        BPE.encode("caf\udce9")


def test_a_vocabulary_shows_text_as_text_and_special_ids_by_name():
    ids = [*BPE.encode("à Paris"), BPE.end, *BPE.encode("两只")]
    assert BPE.vocabulary.show(ids) == "à Paris<end>两只"


def like_gpt2():
    """Its file asks for all that would lose text: cutting, padding, dropout and a start token."""
    made = tokenizers.Tokenizer.from_str(json.dumps(json.loads(BPE.state)["tokenizer"]))
    made.add_special_tokens(["<|endoftext|>", "<pad>"])
    end = made.token_to_id("<|endoftext|>")
    made.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", end)])
    made.enable_truncation(3)
    made.enable_padding(length=50)
    made.model.dropout = 0.5
    return made


def like_t5():
    pieces = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *((x, -5.0) for x in "▁</>sabpd")]
    made = tokenizers.Tokenizer(models.Unigram(pieces, unk_id=2))
    made.pre_tokenizer, made.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    made.add_special_tokens(["<pad>", "</s>", "<unk>"])
    return made


def like_bert():
    words = {"[PAD]": 0, "[UNK]": 1, "a": 2, "dog": 4, "##s": 5}
    made = tokenizers.Tokenizer(models.WordPiece(words, unk_token="[UNK]"))
    made.normalizer, made.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.Whitespace()
    made.decoder = decoders.WordPiece()
    made.add_special_tokens(["[PAD]", "[UNK]"])
    return made


def opened(made, folder, **files):
    made.save(str(folder / "tokenizer.json"))
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return CheckedTokeniser(HuggingFace, HuggingFace.learn([], str(folder)))


def test_a_folder_s_tokeniser_keeps_its_ids_and_loses_no_text(tmp_path):
    end = BPE.size - 2
    tokeniser = opened(like_gpt2(), tmp_path, config={"bos_token_id": end, "eos_token_id": end})
    assert (tokeniser.start, tokeniser.end, tokeniser.pad) == (end, end, end + 2)
    assert tokeniser.ordinary.tolist() == list(range(end))
    for text in TEXTS:
        assert tokeniser.encode(text) == BPE.encode(text)
        assert tokeniser.decode(tokeniser.encode(text)) == text


def test_a_special_token_that_is_also_a_piece_of_the_vocabulary_stays_text(tmp_path):
    tokeniser = opened(like_t5(), tmp_path, tokenizer_config={"eos_token": {"content": "</s>"}})
    assert (tokeniser.start, tokeniser.end, tokeniser.unknown) == (12, 1, 2)
    assert tokeniser.decode(tokeniser.encode("a</s> b <pad>")) == "a</s> b <pad>"


def test_a_tokeniser_with_no_start_or_end_gets_new_ids_and_an_unused_id_is_not_text(tmp_path):
    tokeniser = opened(like_bert(), tmp_path)
    assert (tokeniser.start, tokeniser.end, tokeniser.ordinary.tolist()) == (6, 7, [1, 2, 4, 5])
    assert unknown_warning(tokeniser, ["A dogs cat"]).startswith("1 of 4 source tokens")


def test_a_name_is_fetched_with_the_hub_s_client(tmp_path, monkeypatch):
    from_folder = opened(like_t5(), tmp_path, tokenizer_config={"eos_token": "</s>"}, config={})
    fetch = lambda name, file: {"owner/t5": tmp_path}[name] / file  # noqa: E731
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fetch)
    assert HuggingFace.learn([], "owner/t5") == json.loads(from_folder.state)


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("chars", None, "cannot be 'chars'; choose from words, characters and bpe"),
        ("./gone", None, "cannot be './gone'"),
        ("", None, "cannot be ''"),
        (".", None, "has no tokenizer.json"),
        (".", "[1]", "is not a JSON object"),
        (".", '{"model": 1}', "cannot read this tokenizer.json"),
    ],
)
def test_a_wrong_name_or_file_is_refused_without_asking_the_hub(
    tmp_path, monkeypatch, name, content, complaint
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", None)
    if content:
        (tmp_path / "tokenizer.json").write_text(content)
    with pytest.raises(UserError, match=complaint):
        HuggingFace.learn([], name)
