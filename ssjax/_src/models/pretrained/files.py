"""Finds a model's files, in a folder or on the Hugging Face Hub, and names their version."""

import dataclasses
import functools
import hashlib
import json
import os
import pathlib
import re
from typing import Any

from ssjax._src.data.hugging_face import hub_fault
from ssjax._src.errors import UserError

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
GENERATION = "generation_config.json"
_TEMPLATE, _TEMPLATES = "chat_template.jinja", "additional_chat_templates"
_WAY_OUT = (
    "give a Hugging Face OWNER/NAME such as distilbert/distilgpt2, or a folder with a config.json "
    f"and a {WEIGHTS}"
)


@dataclasses.dataclass(frozen=True)
class Files:
    """One version of a model.

    Attributes:
        root: Holds config.json. The Hub's other files come when they are first asked for.
        revision: The Hub's commit, or a fingerprint of a folder's config.json and weights.
    """

    name: str
    root: pathlib.Path
    revision: str
    on_hub: bool = False

    @functools.cached_property
    def folder(self) -> pathlib.Path:
        """`root`, once it holds all that a tokeniser is made from."""
        for filename in ("tokenizer.json", "tokenizer_config.json", GENERATION):
            self.find(filename)
        self.templates()  # For an export, which may be made with no network.
        return self.root

    def templates(self) -> dict[str, pathlib.Path]:
        """The chat templates that have files of their own, by their names in the folder."""
        if self.on_hub:
            for filename in (_TEMPLATE, *_listed(self.name, self.revision, _TEMPLATES)):
                self.find(filename)
        paths = [*self.root.glob(_TEMPLATE), *self.root.glob(f"{_TEMPLATES}/*.jinja")]
        return {path.relative_to(self.root).as_posix(): path for path in sorted(paths)}

    def may_store(self, tensor: str) -> bool:
        """False if the Hub's headers show that it does not, which needs no download."""
        from huggingface_hub import get_safetensors_metadata

        if not self.on_hub or any(self.root.glob("*.safetensors")):
            return True
        try:
            return tensor in get_safetensors_metadata(self.name, revision=self.revision).weight_map
        except Exception:  # The client passes on the errors of whichever HTTP library it has.
            return True

    def find(self, filename: str) -> pathlib.Path | None:
        path = self.root / filename
        if path.is_file():
            return path
        return _fetch(self.name, self.revision, filename) if self.on_hub else None

    def read_json(self, filename: str) -> dict[str, Any]:
        """Empty if the model has no such file."""
        path = self.find(filename)
        try:
            return {**json.loads(path.read_bytes())} if path else {}
        except (ValueError, TypeError):
            raise UserError(f"{path} is not a JSON object; get it again") from None

    def weights(self) -> list[pathlib.Path]:
        """The safetensors files, of which there may be none."""
        if single := self.find(WEIGHTS):
            return [single]
        places = self.read_json(INDEX).get("weight_map", {})
        if not isinstance(places, dict):
            raise UserError(f"{self.name}: the weight_map of {INDEX} is damaged; get it again")
        paths = []
        for filename in sorted(set(map(str, places.values()))):
            path = self.find(filename) if pathlib.Path(filename).name == filename else None
            if path is None:
                raise UserError(
                    f"{self.name}: {INDEX} lists {filename}, which is not beside it; get it again"
                )
            paths.append(path)
        return paths


def resolve(name: str, revision: str = "") -> Files:
    """A folder is refused if `revision` is given and is not its fingerprint."""
    folder = pathlib.Path(os.path.expanduser(name))
    if name and folder.is_dir():
        return _in_folder(name, folder.absolute(), revision)
    # A misspelt name or path is not sent to the Hub.
    if folder.exists() or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        raise UserError(f"model.name={name!r} is neither a folder nor OWNER/NAME; {_WAY_OUT}")
    return _on_hub(name, revision)


def _in_folder(name: str, folder: pathlib.Path, revision: str) -> Files:
    config = folder / "config.json"
    if not config.is_file():
        raise UserError(f"model.name: {folder} has no config.json; {_WAY_OUT}")
    paths = [config, *Files(name, folder, "").weights()]
    digests = (_digest(path, path.stat().st_size, path.stat().st_ctime_ns) for path in paths)
    found = "sha256:" + hashlib.sha256(b"".join(digests)).hexdigest()[:32]
    if revision not in ("", found):
        raise UserError(
            f"the model in {folder} is not model.revision={revision}: its files are now {found}. "
            "Put the earlier files back, or start a new run with no model.revision"
        )
    return Files(name, folder, found)


@functools.lru_cache(maxsize=1024)
def _digest(path: pathlib.Path, size: int, changed: int) -> bytes:
    """The size and the time only key the cache."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


@functools.cache  # So that a branch means one commit for as long as the process lives.
def _on_hub(name: str, revision: str) -> Files:
    config = _fetch(name, revision, "config.json")
    if config is None:
        raise UserError(f"model.name: {name} has no config.json; {_WAY_OUT}")
    return Files(name, config.parent, revision=config.parent.name, on_hub=True)


def _listed(name: str, revision: str, folder: str) -> list[str]:
    """The templates in a folder on the Hub. None if it has no such folder, or cannot be reached."""
    from huggingface_hub import list_repo_tree

    try:
        entries = list_repo_tree(name, folder, revision=revision)
        return [entry.path for entry in entries if entry.path.endswith(".jinja")]
    except Exception:  # As above.
        return []


def _fetch(name: str, revision: str, filename: str) -> pathlib.Path | None:
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        return pathlib.Path(hf_hub_download(name, filename, revision=revision or None))
    except errors.RemoteEntryNotFoundError:
        return None
    except (errors.HFValidationError, errors.HfHubHTTPError, errors.EntryNotFoundError) as error:
        # With no network, many models lack these two, and the cache may know that it lacks others.
        if isinstance(error, errors.LocalEntryNotFoundError) and (
            filename in (WEIGHTS, _TEMPLATE)
            or try_to_load_from_cache(name, filename, revision=revision or None)
        ):
            return None
        version = f" at model.revision={revision}" if revision else ""
        raise UserError(
            f"model.name: {name!r} is not a folder, and its {filename}{version} could not be "
            f"fetched from the Hugging Face Hub {hub_fault(error, _WAY_OUT)}"
        ) from None
