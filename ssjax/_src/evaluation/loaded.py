"""A trained model, opened from its run folder for use in Python."""

import dataclasses
import json
import logging
import os
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ssjax._src import files, sharding
from ssjax._src.core.decoder import Decoder, PackedDecoder, Specials
from ssjax._src.core.loss import log_probs
from ssjax._src.core.soundness import nan_unless, require_count
from ssjax._src.data.corpus import Split
from ssjax._src.data.tokenisers import encode_rows, stored_tokenisers
from ssjax._src.errors import UserError
from ssjax._src.evaluation.evaluator import Evaluator, evaluate
from ssjax._src.evaluation.export import export
from ssjax._src.evaluation.inputs import Reader, Sources, checked_texts
from ssjax._src.inference.decoding import Decoding, decode
from ssjax._src.inference.prefixes import Prefixes, continue_prefixes
from ssjax._src.inference.runner import Runner, Trained
from ssjax._src.inference.wrappers import Wrapper
from ssjax._src.measures.likelihood import MOST_UNPREDICTED, unknown_share
from ssjax._src.runs.folder import RunFolder

_log = logging.getLogger("ssjax")


def load(
    workdir: str | os.PathLike[str],
    step: int | str = "best",
    *,
    trust_code: bool = False,
    base: str | os.PathLike[str] | None = None,
) -> "Run":
    """Opens one checkpoint of a run: `step` is best (on validation), latest, or a number.

    A folder that holds a user's own model or tokeniser runs that code, so it needs `trust_code`.
    Of a run that tunes a pretrained model, step 0 is that model untuned, and `base` is its folder
    if that has moved.
    """
    if step not in ("best", "latest") and not str(step).isdecimal():
        raise UserError(f"step={step!r}: give best, latest or a number")
    folder = RunFolder(workdir, trust_code, None if base is None else os.fspath(base))
    return Run(folder, folder.find_step(str(step)))


class Run:
    """One checkpoint of a run, as `load` returns it. Only `evaluate` needs the run's dataset.

    `inputs` are one or a list of: sentences; pictures, as files or as uint8 arrays of
    `[height, width, 3]`; or arrays of features. A model with no source takes none, except that
    `generate` continues prefixes of plain text. `backbone` names the model that makes features of
    pictures, if the run does not know it.

    Attributes:
        config: A copy of the run's settings.
        step: The checkpoint's step.
        parameters: The weights, as arrays by name.
        tokeniser: The tokeniser of the model's outputs.
        source_kind: What the model reads: image, features, source (text) or none.
        length: The most tokens in an output, the end token included.
    """

    def __init__(self, folder: RunFolder, step: int) -> None:
        self._folder, data = folder, folder.manifest["data"]
        self.config, self.step = folder.config, step
        self._fitting = folder.manifest["output_length"]
        self.length = self.config.eval.max_length or self._fitting
        self._mesh = sharding.nearest_mesh(self.config.mesh.fsdp)
        self.source_kind = data["source_kind"]
        self._model = folder.model(step, self._mesh)
        self.tokeniser, self._source_tokeniser = stored_tokenisers(self.config, data)
        self._reader = Reader(data, self._source_tokeniser)

    def __repr__(self) -> str:
        return f"Run({str(self._folder.path)!r}, step={self.step})"

    @property
    def parameters(self) -> dict[str, Array]:
        return dict(self._model.parameters)

    def decoder(
        self,
        inputs: Any = None,
        *,
        rows: int = 1,
        length: int | None = None,
        parameters: dict[str, Array] | None = None,
        backbone: str | None = None,
    ) -> Decoder:
        """The model as an `ssjax.Decoder` with no dropout, with `rows` rows for each input in turn.

        It holds `length` steps, by default the run's. Further ones are refused, or are NaN.
        `parameters` take the place of the run's, for example to differentiate.
        """
        require_count("rows", rows, 1)
        inputs = self._reader.listed(inputs)
        if not inputs:
            raise UserError("a decoder needs at least one input, and the list is empty")
        source = self._reader.sources(inputs, backbone)(np.arange(len(inputs)).repeat(rows))
        if length is None:
            width = source.shape[1] if self._is_prompted else 1
            length = self._limit(self._model, width, Decoding.of(self._folder.config.eval))
        require_count("length", length, 1)
        weights = self.parameters if parameters is None else parameters
        model = self._model.architecture
        return _limited(model.decoder(weights, jnp.asarray(source), length=length), length)

    def generate(
        self,
        inputs: Any = None,
        *,
        samples: int | None = None,
        seed: int | None = None,
        beams: int | None = None,
        length_penalty: float | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        max_length: int | None = None,
        backbone: str | None = None,
        **wrapper: Any,
    ) -> list[str]:
        """A text for each input, or `samples` draws for each in turn. A blank sentence gives "".

        Options that are left out are the run's, and so is the seed. `samples` draws even if the
        run searches: at a temperature of 1, unless the run or the call sets another. For a run on
        plain text, an input is a prefix, and its text is that prefix and what follows it.
        `max_length` is the most tokens in an output. The run's fitted limit is lowered to the
        positions that a pretrained model has left after each prompt.
        `wrapper` is `guard`, `noisy_channel` or their options, named as under `eval`.
        """
        settings = self._folder.config.eval
        if samples is not None:
            require_count("samples", samples, 1)
            top_k = settings.top_k if top_k is None else top_k  # Giving it asks for a draw.
            if temperature == 0 or beams not in (None, 1):
                search = "temperature=0" if temperature == 0 else f"beams={beams}"
                raise UserError(
                    f"samples={samples} draws outputs at random, and {search} searches for the "
                    "likeliest; set only one of them"
                )
        decoding = Decoding.of(
            settings,
            beams=beams,
            length_penalty=length_penalty,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            max_length=max_length,
            **wrapper,
        )
        if seed is not None and not decoding.draws:
            _log.warning(f"the seed has no effect on {decoding.label}; set samples or temperature")
        model = decoding.wrapper.around(self._model)
        if inputs is not None and self.source_kind == "none" and self._folder.config.data.path:
            return self._continued(model, checked_texts(inputs, "prefix"), samples, seed, decoding)
        inputs = self._reader.listed(inputs)
        sources = self._reader.sources(inputs, backbone)
        items = np.arange(len(inputs)).repeat(samples or 1)
        # No model has trained on a blank source, so it would invent a sentence.
        blank = np.array([self.source_kind == "source" and not x.strip() for x in inputs], bool)
        widths = self._prompt_widths(sources, len(inputs))
        limits = np.array([self._limit(model, width, decoding) for width in widths.tolist()], int)
        texts, outputs, seed = [""] * len(items), [], self._seed(seed)
        # Each output has its own limit, whatever other prompts the call has.
        for length in np.unique(limits[~blank]).tolist():
            (wanted,) = np.nonzero((~blank & (limits == length))[items])
            some = self._trimmed(sources, widths[items[wanted]].max())
            runner = self._runner(some, len(wanted), seed, decoding.wrapper)
            options: dict[str, Any] = {"length": length, "decoding": decoding}
            tokens = runner(decode, [model], items[wanted], numbers=wanted, **options)
            outputs += list(tokens)
            for place, row in zip(wanted, tokens, strict=True):
                texts[place] = self.tokeniser.decode(row)
        self._note_cuts(outputs)
        return texts

    def _continued(
        self,
        model: Trained,
        texts: list[str],
        samples: int | None,
        seed: int | None,
        decoding: Decoding,
    ) -> list[str]:
        length = self._limit(model, 1, decoding)
        prefixes = Prefixes(self.tokeniser, texts, length)
        items = np.arange(len(texts)).repeat(samples or 1)
        sources = self._reader.sources(texts, None)
        runner = self._runner(sources, len(items), self._seed(seed), decoding.wrapper)
        if not texts:
            return []
        options: dict[str, Any] = {"length": length, "decoding": decoding}
        rows = runner(continue_prefixes, [model], items, prefixes.rows[items], **options)
        self._note_cuts(list(rows))
        return list(map(prefixes.text, items.tolist(), rows))

    def _limit(self, model: Trained, prompt: int, decoding: Decoding) -> int:
        """The limit that was asked for, or as much of the fitted one as the prompt leaves."""
        room = max(model.architecture.steps_after(prompt), 1)
        return decoding.max_length or min(self._fitting, room)

    @property
    def _is_prompted(self) -> bool:
        return bool(self._source_tokeniser and self._source_tokeniser.prompt)

    def _prompt_widths(self, sources: Sources, count: int) -> np.ndarray:
        if not self._is_prompted:
            return np.ones(count, int)
        return np.sum(sources(np.arange(count)) != self.tokeniser.pad, 1)

    def _trimmed(self, sources: Sources, width: int) -> Sources:
        return (lambda items: sources(items)[:, :width]) if self._is_prompted else sources

    def _note_cuts(self, rows: list[np.ndarray]) -> None:
        if cut := [row for row in rows if row[-1] not in (self.tokeniser.end, self.tokeniser.pad)]:
            _log.warning(
                f"{len(cut):,} of {len(rows):,} outputs had not ended after "
                f"{max(map(len, cut)):,} tokens; max_length raises that limit"
            )

    def log_prob(
        self, inputs: Any, texts: Any, *, backbone: str | None = None, **wrapper: Any
    ) -> np.ndarray:
        """Each text's log-probability in nats, its end token included. No text is cut.

        A text that is largely unknown to the tokeniser has none, and gets NaN. Give an input for
        each text, one for all, or None for a model with no source. `wrapper` is as in `generate`,
        and by default the run's.
        """
        options = Wrapper.of(self._folder.config.eval, **wrapper)
        inputs, texts = self._reader.listed(inputs), checked_texts(texts, "text")
        if len(inputs) not in (1, len(texts)):
            raise UserError(
                f"there are {len(inputs)} inputs and {len(texts)} texts; give an input for each "
                "text, or one for all"
            )
        if not texts:
            return np.zeros(0)
        tokens = encode_rows(self.tokeniser, map(self.tokeniser.reference, texts))
        unknown = unknown_share(self.tokeniser, tokens, axis=1)
        if strange := np.count_nonzero(unknown):
            _log.warning(
                f"{strange:,} of {len(texts):,} texts hold something that is not in the model's "
                "vocabulary, and are scored with the unknown token in its place, or as NaN where "
                f"that is over {MOST_UNPREDICTED:.0%} of their tokens"
            )
        sources = self._reader.sources(inputs, backbone)
        runner = self._runner(sources, len(texts), self._seed(None), options)
        items = np.arange(len(texts)) % len(inputs)
        by_token = runner.along(_log_probs, [options.around(self._model)], items, tokens)
        totals = by_token.sum(1, np.float64, where=tokens != self.tokeniser.pad)
        return np.where(unknown > MOST_UNPREDICTED, np.nan, totals)

    def evaluate(
        self,
        split: str = "test",
        *,
        data: str | os.PathLike[str] | None = None,
        judge: str | os.PathLike[str] | None = None,
        measures: str = "",
        lowercase: bool | None = None,
        tokenize: str | None = None,
        **decoding: Any,
    ) -> dict[str, Any]:
        """The scores that `ssjax evaluate` prints. They are saved in the run's folder too.

        Args:
            split: val or test.
            data: The run's dataset, if it has moved.
            judge: On real text, a teacher-forced run's folder or a pretrained model, which stands
                for the truth.
            measures: Further ones, built in or FILE.py:NAME, with commas between them.
            lowercase, tokenize: In place of the run's `eval.lowercase` and `eval.tokenize`.
            decoding: `beams`, `length_penalty`, `temperature`, `top_k`, `top_p`, `max_length`,
                `guard`, `noisy_channel`, or an option of those two.
        """
        if split not in ("val", "test"):
            raise UserError(f"split={split!r}: give val or test")
        way = Decoding.of(self._folder.config.eval, **decoding)
        data, judge = (None if path is None else os.fspath(path) for path in (data, judge))
        given = {"lowercase": lowercase, "tokenize": tokenize}
        options: dict[str, Any] = {name: x for name, x in given.items() if x is not None}
        evaluator = Evaluator.open(
            self._folder, split, data=data, judge=judge, measures=measures, **options
        )
        return json.loads(files.to_json(evaluate(evaluator, self.step, way).scores))

    def export(self, out: str | os.PathLike[str], *, overwrite: bool = False) -> dict[str, Any]:
        """Writes the weights, tokeniser and settings into the folder `out`, and lists the files.

        A pretrained model is written as a folder that `transformers` opens. An earlier export of
        another model is replaced only with `overwrite`.
        """
        tokenisers = {"target": self.tokeniser, "source": self._source_tokeniser}
        place = files.absolute(out)
        return export(self._folder, self.step, self._model, tokenisers, place, overwrite=overwrite)

    def _seed(self, seed: int | None) -> int:
        seed = self._folder.config.seed if seed is None else seed
        if not (isinstance(seed, int | np.integer) and 0 <= seed < 2**31):
            raise UserError(f"seed must be a whole number from 0 to 2**31 - 1, got {seed!r}")
        return seed

    def _runner(self, sources: Sources, rows: int, seed: int, wrapper: Wrapper) -> Runner:
        split = Split(
            ids=[],
            result_ids=[],
            captions=[],
            tokens=np.empty(0),
            sources=sources,
            specials=Specials.of(self.tokeniser),
            rules=self.tokeniser.rules,
        )
        size = min(wrapper.batch_size(self._folder.config.eval.batch_size), rows)
        return Runner(mesh=self._mesh, split=split, seed=seed, batch_size=size)


def _log_probs(
    keys: Array, model: Decoder, tokens: Int[Array, "batch time"]
) -> Float[Array, "batch time"]:
    return log_probs(model, tokens)


def _limited(decoder: Decoder, length: int) -> Decoder:
    """Past its cache, a Transformer would go on with wrong numbers, since JAX clamps indices."""

    def require_within(steps: int) -> None:
        if steps > length:
            raise UserError(f"this decoder holds {length} steps; build it with length={steps}")

    def step(state: Any, inputs: Array, position: Array, *rest: Any) -> tuple[Any, Array]:
        state, features = decoder.step(state, inputs, position, *rest)
        return state, nan_unless(position < length, features)

    def sequence(inputs: Array) -> Array:
        require_within(inputs.shape[1])
        return decoder.sequence(inputs)  # type: ignore[misc]

    def packed(inputs: Array, packing: Any, states: Any) -> Array:
        require_within(len(packing.mask))
        return decoder.packed(inputs, packing, states)  # type: ignore[attr-defined]

    changes: dict[str, Any] = {"step": step, "sequence": decoder.sequence and sequence}
    if isinstance(decoder, PackedDecoder):
        changes["packed"] = packed
    return dataclasses.replace(decoder, **changes)
