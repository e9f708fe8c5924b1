"""Orbax checkpoints with checksums. The two newest steps and the best are kept.

A step opens on any mesh. It has separate items: `parameters`, `moments`, DAgger's `store`, and
`progress` with the checksums.
"""

import contextlib
import dataclasses
import fnmatch
import functools
import json
import logging
import math
import re
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from jax.experimental import multihost_utils
from jax.sharding import Mesh

from ssjax._src import cluster, files, sharding
from ssjax._src.errors import RunError, UserError
from ssjax._src.runs import migrate
from ssjax._src.runs.checksums import checksum, with_array

_logger = logging.getLogger("ssjax")
# How TensorStore says that bytes are wrong or missing, as against out of reach.
_BAD_BYTES = re.compile(r"^(DATA_LOSS|NOT_FOUND|OUT_OF_RANGE)|: Error decoding |ZSTD_decompress")
# Bytes. Arrays pass through a host in pieces of this size, so that none holds a whole model.
PIECE = 2**30
_LEAST_SAVED_GB = 4


class Damaged(UserError):
    """A step that is proven to be missing, or to differ from what was saved."""


@dataclasses.dataclass(kw_only=True)
class Progress:
    """How far a run has come. `kept` and `choices` are summed over all its updates.

    A run's last step is validated even between two multiples of `train.eval_every`, and may be its
    best. A longer run never validates that step, so it goes on from the `regular` best, which is
    the best of the multiples. `loss`, `reference_share` and `extras` are the newest update's.

    `seconds` is the run's share of the time that `timed_with` runs took side by side, itself
    included. That is 0 if it is not known, or has changed.
    """

    step: int = 0
    kept: float = 0.0
    choices: float = 0.0
    seconds: float = 0.0
    timed_with: int = 0
    best_step: int | None = None
    best_score: float | None = None
    regular_step: int | None = None
    regular_score: float | None = None
    loss: float | None = None
    reference_share: float = 1.0
    extras: dict[str, float] = dataclasses.field(default_factory=dict)

    def add_time(self, seconds: float, runs: int) -> None:
        self.timed_with = runs if not self.step or runs == self.timed_with else 0
        self.seconds += seconds

    def dose(self) -> dict[str, float]:
        """Empty for a method that does not say what it chose to feed."""
        if not self.choices:
            return {}
        share = self.kept / self.choices
        return {"reference_share": share, "replaced_tokens": self.choices - self.kept}


class Found(NamedTuple):
    """The newest whole step, if there is one, and what is wrong with each step after it."""

    progress: Progress
    items: dict[str, Any]
    damaged: dict[int, Damaged]


class _Manager(ocp.CheckpointManager):
    def reached_preemption(self, step: int) -> bool:
        """JAX has one counter for this question, and a second caller makes the trainer miss it."""
        return False


def _for_orbax(path: epath.Path) -> epath.Path:
    """`files.absolute` spells a local /gs/a as //gs/a, which TensorStore refuses. This it takes."""
    return epath.Path(re.sub("^//", "/../", str(path)))


def _checksum_of_record(record: Any) -> int:
    return zlib.crc32(json.dumps(record, sort_keys=True).encode())


def require_usable(path: epath.Path) -> None:
    """Refuses a folder under which checkpoints could not be saved, or read again."""
    text, is_local = str(path), files.is_local(path)
    faults = {
        "it is neither a local path nor a gs:// one": not path.is_absolute() or "/gs:/" in text,
        # Orbax finds its own files by a pattern that begins with the path. So does fsspec.
        "brackets in it are read as a pattern": not all(
            fnmatch.fnmatchcase(part, part) for part in path.parts
        ),
        "a name in a bucket cannot have *, ? or [": not is_local and re.search(r"[*?[]", text),
        "TensorStore takes no backslash, and no name that ends in .__lock": re.search(
            r"\\|\.__lock(/|$)", text
        ),
        "it is not UTF-8": re.search("[\ud800-\udfff]", text),
    }
    for cause, found in faults.items():
        if found:
            raise UserError(
                f"--workdir: checkpoints cannot be kept under {text!r}: {cause}. Name another "
                "folder, or a symbolic link to this one"
            )


def _sealed(progress: Progress, checksums: Mapping[str, int]) -> dict[str, Any]:
    record = {"progress": dataclasses.asdict(progress), "checksums": checksums}
    return record | {"checksum": _checksum_of_record(record)}


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _in_words(error: Exception) -> str:
    *_, first = _causes(error)
    if "No space left" in f"{error} {first}":
        return "the disk is full"
    return (
        re.split(r" \[(source locations|tensorstore_spec)", str(first))[0] or type(first).__name__
    )


def _blames_the_bytes(error: BaseException) -> bool:
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return True
    return isinstance(error, ValueError) and bool(_BAD_BYTES.search(str(error)))


def _has_bad_index(item: epath.Path) -> bool:
    """Whether Orbax's list of an item's arrays is no such list."""
    content = (item / "_METADATA").read_bytes()
    try:
        return not all(
            {"value_type", "skip_deserialize"} <= entry["value_metadata"].keys()
            and all({"key", "key_type"} <= key.keys() for key in entry["key_metadata"])
            for entry in json.loads(content)["tree_metadata"].values() or [{}]
        )
    except (ValueError, KeyError, TypeError, AttributeError):
        return True


def _read_all(path: epath.Path) -> None:
    """Raises what the file system raises. Orbax takes a file that it cannot reach for none."""
    if path.is_dir():
        for child in path.iterdir():
            _read_all(child)
    elif files.size(path):
        with path.open("rb") as file:
            while file.read(1 << 24):
                pass


@dataclasses.dataclass(frozen=True)
class Checkpoints:
    folder: epath.Path

    def steps(self) -> list[int]:
        try:
            names = [path.name for path in self.folder.iterdir()]
        except (FileNotFoundError, NotADirectoryError):
            return []
        steps = sorted(int(name) for name in names if re.fullmatch("0|[1-9][0-9]*", name))
        if files.is_local(self.folder):
            return steps
        # A bucket cannot rename a finished step into place, so Orbax marks it with a file.
        return [step for step in steps if (self.folder / str(step) / "commit_success.txt").exists()]

    def save(self, progress: Progress, items: Mapping[str, Any]) -> None:
        """Returns once the step has been read back whole. Only then are older steps deleted."""
        record = _sealed(progress, {name: checksum(tree) for name, tree in items.items()})
        options = ocp.CheckpointManagerOptions(
            enable_async_checkpointing=False, cleanup_tmp_directories=True
        )
        ways = {name: _saving(tree) for name, tree in items.items()}
        ways["progress"] = ocp.JsonCheckpointHandler(), ocp.args.JsonSave(record)
        handlers: Any = {name: handler for name, (handler, _) in ways.items()}
        arguments = ocp.args.Composite(**{name: given for name, (_, given) in ways.items()})
        try:
            if cluster.is_primary() and not files.is_local(self.folder):
                # Orbax clears away an unfinished step, and fails if the folder vanishes with it.
                files.write_bytes(self.folder / ".keep", b"")
            with _Manager(
                _for_orbax(self.folder), options=options, item_handlers=handlers
            ) as manager:
                if not manager.save(progress.step, args=arguments, force=True):
                    raise OSError("the step is there already")
                if cluster.is_primary():  # Which is the process that deletes.
                    self.verify(progress.step, items)
                for step in sorted(manager.all_steps())[:-2]:
                    if step not in (progress.best_step, progress.regular_step):
                        manager.delete(step)
        except Exception as error:  # Orbax and TensorStore raise many types.
            raise RunError(
                f"could not save step {progress.step} in {self.folder}: {_in_words(error)}. "
                "Earlier steps are whole; mend that, and run the command again"
            ) from error

    def amend(self, progress: Progress) -> None:
        """Replaces the record of a step that is saved already."""
        record = _sealed(progress, self.checksums(progress.step))
        files.write_text(self._record_file(progress.step), json.dumps(record))

    def progress(self, step: int) -> Progress:
        return self._record(step)[0]

    def checksums(self, step: int) -> dict[str, int]:
        return self._record(step)[1]

    def restore(
        self, step: int, like: Mapping[str, Any], mesh: Mesh | None = None
    ) -> dict[str, Any]:
        """The items named in `like`, as NumPy arrays, or with weights and moments on a `mesh`.

        Raises `Damaged` only if two readings both show damage. What proves nothing about the
        bytes, such as a time-out, is a `RunError`. It waits for no other process.
        """
        place = functools.partial(sharding.place_parameters, mesh) if mesh else np.asarray
        return {
            name: self._item(step, name, tree, np.asarray if name == "store" else place)
            for name, tree in like.items()
        }

    def verify(self, step: int, like: Mapping[str, Any]) -> None:
        """Raises what `restore` would, and keeps nothing."""
        for name, tree in like.items():
            self._item(step, name, tree, lambda array: None)

    def newest_whole(self, like: Mapping[str, Any], mesh: Mesh | None = None) -> Found:
        """Changes nothing. All processes must call it together, and must find the same."""
        progress, items, damaged = Progress(), {}, {}
        for step in reversed(self.steps()):
            try:
                items, progress = self.restore(step, like, mesh), self.progress(step)
                break
            except Damaged as error:
                damaged[step] = error
        if jax.process_count() > 1:
            verdicts = multihost_utils.process_allgather(np.array([progress.step, len(damaged)]))
            if (verdicts != verdicts[0]).any():
                raise RunError(
                    f"the processes disagree on the newest whole step in {self.folder}: they find "
                    f"{verdicts[:, 0].tolist()}. Nothing was changed; see that all hosts share "
                    "that folder, and run the command again"
                )
        return Found(progress, items, damaged)

    def set_aside(self, step: int, error: Damaged) -> None:
        aside = self.folder.parent / "damaged" / f"{step}-{time.time_ns()}"
        _logger.warning("%s. It is moved to %s", error, aside)
        # In a bucket, a folder is there to move into only once it holds a file.
        files.write_text(aside / "reason.txt", f"{error}\n")
        (self.folder / str(step)).rename(aside / str(step))

    def _item(self, step: int, name: str, like: Any, keep: Callable) -> Any:
        with contextlib.suppress(Damaged):
            return self._read(step, name, like, keep)
        return self._read(step, name, like, keep)

    def _read(self, step: int, name: str, like: Any, keep: Callable) -> Any:
        expected, path = self.checksums(step).get(name), self.folder / str(step) / name
        try:
            item, found = _read_item(_for_orbax(path), like, keep)
        except MemoryError:
            raise
        except Exception as error:  # Orbax raises a bare Exception for a truncated file.
            try:
                _read_all(path)
                proven = any(map(_blames_the_bytes, _causes(error))) or _has_bad_index(path)
            except FileNotFoundError:  # The trainer is deleting it.
                proven = True
            except OSError as obstacle:
                raise self._unreadable(step, obstacle) from error
            if proven:
                raise self._damaged(step, f"its {name} cannot be read") from error
            raise self._unreadable(step, error) from error
        if found != expected:
            raise self._damaged(step, f"the checksum of its {name} differs")
        return item

    def _record_file(self, step: int) -> epath.Path:
        return self.folder / str(step) / "progress" / "metadata"

    def _record(self, step: int) -> tuple[Progress, dict[str, int]]:
        try:
            content = self._record_file(step).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            raise self._damaged(step, "its record is missing") from None
        except Exception as error:  # A bucket's client has types of its own.
            raise self._unreadable(step, error) from error
        try:
            record = json.loads(content)
            whole = record.pop("checksum") == _checksum_of_record(record)
            progress = Progress(**migrate.progress(record))
            checksums = dict(record["checksums"])
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise self._damaged(step, "its record cannot be read") from error
        if not whole or progress.step != step or "parameters" not in checksums:
            raise self._damaged(step, "the checksum of its record differs")
        return progress, checksums

    def _damaged(self, step: int, cause: str) -> Damaged:
        return Damaged(f"the checkpoint of step {step} in {self.folder} is damaged: {cause}")

    def _unreadable(self, step: int, error: Exception) -> RunError:
        return RunError(
            f"could not read {self.folder / str(step)}: {_in_words(error)}. That does not prove it "
            "damaged, so it is left as it is. Mend the cause and run the command again, or move "
            "that folder away to do without it"
        )


def _saving(tree: Any) -> tuple[ocp.CheckpointHandler, ocp.args.CheckpointArgs]:
    """How Orbax is to write an item. Each process writes its own shards of a device's arrays."""
    leaves = jax.tree.leaves(tree)
    if not any(isinstance(leaf, jax.Array) for leaf in leaves):
        return ocp.StandardCheckpointHandler(), ocp.args.StandardSave(tree)
    most = max(_LEAST_SAVED_GB, math.ceil(max(map(_bytes, leaves)) / 1e9))
    handler = ocp.PyTreeCheckpointHandler(save_device_host_concurrent_gb=most)
    return handler, ocp.args.PyTreeSave(tree)


def _read_item(item: epath.Path, like: Any, keep: Callable) -> tuple[Any, int]:
    """`keep` of each whole array in an item, and their checksum. It waits for no other process."""
    leaves, structure = jax.tree.flatten_with_path(like)
    kept, value = [], 0
    for piece in _pieces([_bytes(leaf) for _, leaf in leaves]):
        if len(piece) == len(leaves):
            target = jax.tree.map(lambda x: np.empty(x.shape, x.dtype), like)
            found = ocp.StandardCheckpointHandler().restore(
                item, args=ocp.args.StandardRestore(target)
            )
        else:
            wanted = [
                np.empty(x.shape, x.dtype) if number in piece else ocp.PLACEHOLDER
                for number, (_, x) in enumerate(leaves)
            ]
            target = jax.tree.unflatten(structure, wanted)
            as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), like)
            found = ocp.PyTreeCheckpointHandler().restore(
                item, args=ocp.args.PyTreeRestore(target, as_numpy)
            )
        arrays = jax.tree.leaves(found)
        for number in piece:
            value = with_array(value, leaves[number][0], arrays[number])
            kept.append(keep(arrays[number]))
    return jax.tree.unflatten(structure, kept), value


def _bytes(array: Any) -> int:
    return math.prod(array.shape) * array.dtype.itemsize


def _pieces(sizes: list[int]) -> Iterator[range]:
    first, total = 0, 0
    for number, size in enumerate(sizes):
        if total and total + size > PIECE:
            yield range(first, number)
            first, total = number, 0
        total += size
    yield range(first, len(sizes))
