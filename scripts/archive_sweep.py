"""Copies what `ssjax report` reads from a sweep's folder, in a form that can be published.

The copy has no text or picture of the dataset, and its numbers have six significant digits. It is
one file if its name ends in .zip, and otherwise a folder. With --outputs, it also has the text that
each run gave for each item.

  python scripts/archive_sweep.py runs/exact_recovery exact_recovery.zip
"""

import argparse
import json
import pathlib
import zipfile

from etils import epath

from ssjax._src.runs import migrate


def _rounded(content: dict) -> dict:
    return json.loads(json.dumps(content), parse_float=lambda text: float(f"{float(text):.6g}"))


def _write(out: pathlib.Path, copies: dict[pathlib.Path, str]) -> None:
    if out.suffix.lower() != ".zip":
        for name, text in copies.items():
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            (out / name).write_text(text)
        return
    out.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(out, "w") as archive:
        for name, text in copies.items():
            # With no date inside, the same results give the same bytes.
            archive.writestr(zipfile.ZipInfo(name.as_posix()), text, zipfile.ZIP_DEFLATED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=pathlib.Path)
    parser.add_argument("out", type=pathlib.Path)
    parser.add_argument("--outputs", action="store_true")
    options = parser.parse_args()
    patterns: tuple[str, ...] = (
        "cases.json",
        "sweep.json",
        "results/*/seed*.json",
        "results/*/seed*.failed.txt",
    )
    patterns += ("runs/*/seed*/evaluations/*/outputs.txt",) * options.outputs
    found = [
        p for under in ("", "*/") for name in patterns for p in options.sweep.glob(under + name)
    ]
    if not found or options.out.exists():
        parser.error("give a sweep's folder, and a name that is not taken yet")
    copies = {}
    for path in sorted(found):
        if path.suffix == ".txt":
            copies[path.relative_to(options.sweep)] = path.read_text()
            continue
        content = json.loads(path.read_text())
        # An older file is completed from the run folders, which the copy will not have.
        if "scores" in content:
            content = migrate.result(content, epath.Path(path.absolute()))
            content = _rounded(content) | {"config": content["config"]}
        elif "arms" in content:
            content = migrate.plan(content, epath.Path(path.absolute().parent))
        for key in ("samples", "samples_checksum", "fed"):
            content.pop(key, None)
        content.get("audit", {}).pop("worst", None)
        copies[path.relative_to(options.sweep)] = json.dumps(content, separators=(",", ":")) + "\n"
    _write(options.out, copies)


if __name__ == "__main__":
    main()
