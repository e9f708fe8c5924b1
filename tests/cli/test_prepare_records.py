"""Rows with further columns, files that are scored whole, and datasets of the Hub."""

import hashlib
import http.server
import json
import pathlib
import threading
import urllib.parse

import pytest
from huggingface_hub import constants

from ssjax._src.data.prepared import example_keys, open_prepared
from ssjax._src.errors import UserError
from ssjax._src.prepare.preparation import prepare_whole
from tests.prepare.samples import parquet, run, turns, write

RELEASED = pathlib.Path(__file__).parents[1] / "compatibility/format1/text"
WHOLE = {"val_share": 0, "test_share": 0}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def prepared(here, rows, **flags):
    path = write(here / "f", json.dumps(rows))
    assert run("prepare", "--overwrite", pairs=path, out="out", **WHOLE, **flags).result
    return open_prepared("out")


@pytest.mark.parametrize("names", [("input", "output"), ("context", "response")])
def test_an_instruction_and_its_input_are_one_source(here, names):
    cells = [
        ("Plural?", "cat", "cats"),
        ("Length?", "cat", "3"),
        ("Sing.", "", "La"),
        ("Sing.", "", "Do"),
    ]
    rows = [dict(zip(("instruction", *names), row, strict=True)) for row in cells]
    # Alpaca has each row again as one text, and Dolly has a category.
    rows = [
        r | {"text": "Task: " + " ".join(r.values()), "category": "kind" * n}
        for n, r in enumerate(rows, 1)
    ]
    texts = prepared(here, rows).texts("train")
    assert texts.sources == ["Plural?\n\ncat", "Length?\n\ncat", "Sing."]
    assert texts.captions == [["cats"], ["3"], ["La", "Do"]]
    assert texts.columns[2] == [{k: row[k] for k in row if k != names[1]} for row in rows[2:]]


def test_each_target_keeps_its_own_row_and_the_fingerprint_leaves_the_columns_out(here):
    cells = [("a", ["x", "y"], {"level": 1}), ("a", "", None), ("a", "z", [2.5])]
    rows = [dict(zip(("source", "target", "meta"), row, strict=True)) for row in cells]
    full = prepared(here, rows)
    assert full.texts("train").columns == [[{"meta": {"level": 1}}] * 2 + [{"meta": [2.5]}]]
    bare = prepared(here, rows, ignore_columns="meta")
    assert (bare.texts("train").columns, bare.columns_fingerprint) == (None, None)
    other = prepared(here, [row | {"meta": 0} for row in rows])
    assert full.fingerprint == bare.fingerprint == other.fingerprint
    assert full.columns_fingerprint != other.columns_fingerprint


def test_a_column_that_is_kept_for_the_prompt_tells_examples_apart(here):
    cells = [
        ("de", "Katze", "train"),
        ("fr", "chat", "train"),
        ("de", "Kater", "train"),
        ("es", "gato", "test"),
    ]
    rows = [{"context": to, "source": "cat", "target": t, "split": split} for to, t, split in cells]
    flags = {"pairs": write(here / "f", json.dumps(rows)), "out": "out"}
    assert "--prompt_columns=context" in run("prepare", **flags).refusal
    assert "=contxt is not among" in run("prepare", **flags, prompt_columns="contxt").refusal
    assert run("prepare", **flags, prompt_columns="context").result["skipped"] == 0
    before = open_prepared("out")
    texts = before.texts("train")
    assert (texts.sources, texts.captions) == (["cat"] * 2, [["Katze", "Kater"], ["chat"]])
    assert len(set(example_keys("source", texts))) == 2
    write(here / "f", json.dumps(rows).replace('"fr"', '"it"'))
    run("prepare", "--overwrite", **flags, prompt_columns="context")
    assert open_prepared("out").fingerprint != before.fingerprint


def test_a_released_dataset_that_is_prepared_again_has_its_splits_and_fingerprint(here):
    released, rows = open_prepared(str(RELEASED)), []
    for texts in map(released.texts, released.splits):
        rows += zip(texts.result_ids, texts.sources, (c[0] for c in texts.captions), strict=True)
    sides = [write(here / str(n), "\n".join(row[n] for row in sorted(rows))) for n in (1, 2)]
    assert run("prepare", source=sides[0], target=sides[1], out="out").result
    assert open_prepared("out").fingerprint == released.fingerprint


BOOK = "  Tides\n\nThe sea rose,\nand fell.\n \n\nIt rose again.\n"


@pytest.mark.parametrize(
    ("content", "kind", "options", "expected"),
    [
        (BOOK, "text", {}, [[BOOK]]),
        ("a\n\nb\n", "text", {"documents": "lines"}, [["a"], ["b"]]),
        ("text,split\na,train\nb,eval\n", "text", {}, [["a"], ["b"]]),
        (
            "q,a,set\nx,1,train\nx,2,test\n",
            "pairs",
            {"source_column": "q", "target_column": "a"},
            [["1", "2"]],
        ),
        (
            json.dumps({"messages": turns("a", "b"), "label": False, "split": 1}),
            "chats",
            {},
            [["b"]],
        ),
    ],
)
def test_a_file_to_be_scored_is_one_test_split(here, content, kind, options, expected):
    prepare_whole("out", **{kind: write(here / "f.txt", content)}, **options)
    dataset = open_prepared("out")
    assert (list(dataset.splits), dataset.texts("test").captions) == (["test"], expected)


def test_an_option_that_a_file_to_be_scored_cannot_use_is_refused(here):
    with pytest.raises(UserError, match="--documents needs --text"):
        prepare_whole("out", pairs="f", documents="files")


class _Hub(http.server.BaseHTTPRequestHandler):
    """What the client asks of the Hub to list a dataset's files and to fetch one."""

    def do_GET(self):
        _, kind, *rest = self.path.partition("?")[0].removeprefix("/api").split("/")
        owner, name, action, revision, *path = map(urllib.parse.unquote, rest)
        files = self.server.branches.get(revision)
        fault = "RepoNotFound" if (kind, owner, name) != ("datasets", "lab", "set") else None
        if fault := fault or ("RevisionNotFound" if files is None else None):
            return self._send(404, b"", {"X-Error-Code": fault})
        if action == "tree":
            listed = [{"type": "file", "path": path, "size": 1, "oid": "0"} for path in files]
            return self._send(200, json.dumps(listed).encode(), {})
        data = files["/".join(path)]
        return self._send(
            200, data, {"ETag": hashlib.sha1(data).hexdigest(), "X-Repo-Commit": "0" * 40}
        )

    do_HEAD = do_GET

    def _send(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(here, monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), _Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        settings = {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(here / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")

        def serve(files, branch="refs/convert/parquet"):
            server.branches = {branch: {path: parquet(rows) for path, rows in files.items()}}

        yield serve
        server.shutdown()


ROWS = {
    "chats": lambda text: {"prompt": text, "messages": turns(text, text.upper())},
    "pairs": lambda text: {"instruction": text, "input": "", "output": text.upper()},
    "text": lambda text: {"text": text.upper(), "source": "a web site"},
}


@pytest.mark.parametrize("kind", ROWS)
def test_a_dataset_of_the_hub_is_recognised_and_keeps_its_splits(hub, kind):
    texts = {
        "train/0000": "a",
        "train/0001": "b",
        "validation/0000": "c",
        "test/0000": "d",
        "extra/0000": "e",
    }
    hub(
        {
            f"{c}/{path}.parquet": [ROWS[kind](c + t)]
            for path, t in texts.items()
            for c in ("en", "de")
        }
    )
    assert "lab/set:de, lab/set:en" in run("prepare", dataset="lab/set", out="out").refusal
    outcome = run("prepare", dataset="lab/set:en", out="out")
    assert outcome.result and "left out the split 'extra'" in outcome.err
    dataset = open_prepared("out")
    assert (dataset.kind == "none", dataset.has_conversations) == (kind == "text", kind == "chats")
    found = {split: dataset.texts(split).captions for split in dataset.splits}
    assert found == {"train": [["ENA"], ["ENB"]], "val": [["ENC"]], "test": [["END"]]}


def test_a_dataset_that_was_not_converted_and_has_no_splits_gets_drawn_ones(hub):
    rows = [{"asked": f"{n}?", "said": str(n)} for n in range(10)]
    hub({"data/train-00000-of-00001.parquet": rows}, "main")
    refusal = run("prepare", dataset="lab/set", out="out").refusal
    assert "data/train-00000-of-00001.parquet, row 1" in refusal and "--source_column" in refusal
    named = {"source_column": "asked", "target_column": "said"}
    result = run("prepare", dataset="lab/set", out="out", **named).result
    assert result["examples"] == {"train": 8, "val": 1, "test": 1}


@pytest.mark.parametrize(
    ("name", "path", "row", "message"),
    [
        ("lab/other", "default/train", {}, "could not be fetched"),
        ("lab/set", "default/partial-train", {}, "only the first part"),
        ("lab/set", "default/train_sft", {}, "no train split, only train_sft"),
        ("lab/set", "default/train", {"image": {"bytes": b"\xff"}}, "--ignore_columns=image"),
    ],
)
def test_a_dataset_that_cannot_be_read_whole_is_refused(hub, name, path, row, message):
    hub({f"{path}/0000.parquet": [{"text": "a"} | row]})
    assert message in run("prepare", dataset=name, out="out").refusal
