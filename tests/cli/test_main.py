import json
import os
import re
import subprocess
import sys

import jax
import pytest

from ssjax._src.cli import score
from ssjax._src.errors import RunError, UserError
from ssjax._src.settings.fields import DEFAULTS
from ssjax._src.settings.user_code import Reference
from tests.commands import flags, ssjax
from tests.prepare.samples import run, write, write_features, write_pictures


def failing_with(error, monkeypatch):
    def fail(flags, inputs):
        raise error

    monkeypatch.setattr(score, "run", fail)
    return ssjax("score")


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 8 bytes.\nmore"),
        ValueError("RESOURCE_EXHAUSTED: Error allocating device buffer"),
    ],
)
def test_running_out_of_memory_names_the_settings_to_lower(error, monkeypatch):
    done = failing_with(error, monkeypatch)
    assert done.status == 1
    (line,) = done.err.splitlines()
    assert all(name in line for name in ("out of memory", "train.batch_size", "eval.beams"))
    assert "new --workdir, lower train.batch_size" in line  # The old folder would refuse it.


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("1 / 0", "{}, line 3: ZeroDivisionError: division by zero"),
        ("open('')", "{}, line 3: FileNotFoundError: [Errno 2] No such file or directory: ''"),
        ("raise UserError('alpha is negative')", "{}, line 3: alpha is negative"),
        ("raise UserError(__file__ + ' is wrong')", "{} is wrong"),
    ],
)
def test_an_error_in_a_user_s_file_names_it_once(tmp_path, monkeypatch, body, message):
    file = tmp_path / "mine.py"
    file.write_text(f"from ssjax._src.errors import UserError\ndef run(*_):\n    {body}\n")
    monkeypatch.setattr(score, "run", Reference(str(file), "run").load())
    done = ssjax("score")
    assert (done.status, done.err) == (2, f"ssjax: {message.format(file)}\n")


def test_another_error_of_xla_is_not_called_a_lack_of_memory(monkeypatch):
    with pytest.raises(jax.errors.JaxRuntimeError):
        failing_with(jax.errors.JaxRuntimeError("INTERNAL: something else"), monkeypatch)


@pytest.mark.parametrize("kind", [UserError, RunError, OSError])
def test_an_error_shows_control_characters_and_does_not_send_them(kind, monkeypatch):
    done = failing_with(kind("é\x1b[2J\r\x07\x9b\u202e\n\tz"), monkeypatch)
    assert done.err == "ssjax: é\\x1b[2J\\r\\x07\\x9b\\u202e\n\tz\n"


def test_a_warning_shows_the_escape_codes_of_a_file_and_does_not_send_them(tmp_path):
    rows = "image,caption\na.jpg,a cat\nb.jpg,a dog\nc.jpg,a cow\n\x1b[31mRED.jpg,a hen\n"
    done = run(
        "prepare",
        captions=write(tmp_path / "captions.csv", rows),
        features=write_features(tmp_path / "f.npz", ["a.jpg", "b.jpg", "c.jpg"]),
        out=tmp_path / "data",
    )
    assert done.result["skipped"] == 1
    assert "\\x1b[31mRED" in done.err
    assert "\x1b" not in done.err


@pytest.mark.parametrize("start", ["~/", "~$"], ids=["the home folder", "a name with a tilde"])
@pytest.mark.parametrize(
    "line",
    [
        "prepare --captions=@c.csv --out=@data",
        "prepare --captions=@c.csv --val_captions=@v.csv --images=@pictures --out=@data",
        "prepare --captions=@c.csv --features=@f.npz --test_list=@list --out=@data",
        "prepare --source=@text --target=@text --val_source=@text --val_target=@text --out=@data "
        "--keep_overlap",
        "prepare --pairs=@c.csv --source_column=1 --caption_column=2 --out=@data",
        "score --references=@c.csv --candidates=@results",
        "score --translation --references=@text --candidates=@text",
    ],
)
def test_a_path_may_begin_with_a_tilde(tmp_path, monkeypatch, line, start):
    home, names = tmp_path / "home", ["a.png", "b.png", "c.png", "d.png"]
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(tmp_path)
    folder, prefix = (home, "") if start == "~/" else (tmp_path, start)
    for name, content in {
        "c.csv": "image,caption\na.png,a cat\nb.png,a dog\nc.png,a cow\n",
        "v.csv": "image,caption\nd.png,a hen\n",
        "list": "c.png\n",
        "text": "a b\nc d\ne f\n",
        "results": json.dumps([{"image_id": "a.png", "caption": "a cat"}]),
    }.items():
        write(folder / f"{prefix}{name}", content)
    write_pictures(folder / f"{prefix}pictures" if "--images" in line else folder, names)
    write_features(folder / f"{prefix}f.npz", names)
    assert run(*line.replace("@", start).split()).result
    assert (folder / f"{prefix}data/ssjax.json").exists() == line.startswith("prepare")


@pytest.mark.parametrize("command", ["train", "sweep", "fit"])
def test_the_help_leads_to_every_field_with_its_type_default_and_meaning(command):
    assert "--helpfields" in ssjax(command, "--help").out
    text = ssjax(command, "--helpfields").out
    assert text == ssjax(command, "--help=fields").out
    listed = re.findall(r"^  (\S+) \((\w+).*; default: (.*)\)\n      \w+.* \S", text, re.M)
    fields = DEFAULTS | {"data.options": {}, "model.options": {}, "method.options": {}}
    assert set(listed) == {(name, type(x).__name__, repr(x)) for name, x in fields.items()}
    assert "method.schedule.epsilon (float, in [0, 1]; default: 0.75)" in text
    assert "One of val, test." in text


@pytest.mark.slow
def test_an_exact_task_needs_no_library_for_text_pictures_or_datasets(tmp_path):
    absent = "PIL array_record grain huggingface_hub jinja2 jmespath matplotlib pyarrow "
    absent += "rapidfuzz regex sacrebleu tensorflow_datasets tokenizers xopen"
    commands = [["train", *flags(tmp_path)], ["evaluate", f"--workdir={tmp_path}"]]
    program = f"""import sys
sys.modules.update(dict.fromkeys({absent.split()}))
from ssjax._src.cli.main import execute
sys.exit(any(map(execute, {commands})) or "torch" in sys.modules)"""
    as_a_user = os.environ | {"JAX_DISABLE_MOST_OPTIMIZATIONS": "0", "XLA_FLAGS": ""}
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, env=as_a_user, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert '"invalid_mass"' in done.stdout


def test_the_help_imports_nothing_heavy():
    program = "import sys, ssjax._src.cli.main as m; m.execute(['--help']); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "usage:" in done.stdout
    assert not {"jax", "scipy", "matplotlib", "sacrebleu"} & set(done.stdout.split())
