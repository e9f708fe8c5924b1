"""A trained model, opened from its run folder for use in Python."""

import dataclasses
import json
import logging
import os
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ssjax._src import files, sharding
from ssjax._src.core.decoder import Decoder, Specials
from ssjax._src.core.soundness import require_count
from ssjax._src.data.corpus import Split
from ssjax._src.data.prompts import Prompts
from ssjax._src.data.rows import Rows
from ssjax._src.data.tokenisers import stored_tokenisers
from ssjax._src.errors import UserError, refuse_if
from ssjax._src.evaluation.evaluator import Evaluator, evaluate
from ssjax._src.evaluation.export import export
from ssjax._src.evaluation.inputs import Prefixes, TextInputs, checked_texts
from ssjax._src.evaluation.pictures import PictureInputs
from ssjax._src.evaluation.published import as_dataset
from ssjax._src.inference.decoding import Decoding
from ssjax._src.inference.outputs import outputs
from ssjax._src.inference.runner import Runner
from ssjax._src.inference.survival import text_losses
from ssjax._src.inference.wrappers import Wrapper, erasing_of
from ssjax._src.measures.likelihood import MOST_UNPREDICTED
from ssjax._src.models.seam import limited
from ssjax._src.prepare.conversations import read_conversations
from ssjax._src.runs.base import is_pretrained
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


def inputs_of(run: "Run", arguments: Sequence[str], chats: str | None) -> list[Any]:
    """What a command line gives: `arguments`, or the conversations in the file `chats`."""
    if not chats:
        return run._reader.from_arguments(arguments)
    return read_conversations(chats, answered=False)


class Run:
    """One checkpoint of a run, as `load` returns it. Only `evaluate` needs the run's dataset.

    `inputs` are one or a list of: sentences; rows of columns; conversations, each a list of
    messages; pictures, as files or as uint8 arrays of `[height, width, 3]`; or arrays of features.
    A model with no source takes none, except that `generate` continues prefixes of plain text.
    `backbone` names the model that makes features of pictures, if the run does not know it.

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
        has_base = is_pretrained(self.config)
        self.tokeniser, source = stored_tokenisers(self.config, data, has_base=has_base)
        prompts = Prompts(source, **data.get("reading", {})) if source else None
        has_arrays = data["source_shape"] and not source
        self._reader = PictureInputs(data) if has_arrays else TextInputs(prompts)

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
        runner, items = self._runner(inputs, backbone, 1), np.arange(len(inputs))
        source = runner.split.sources(items.repeat(rows))
        room = int(runner.rooms([self._model], items).min())
        length = min(self.length, max(room, 1)) if length is None else length
        require_count("length", length, 1)
        runner.require_room([self._model], items, np.full(len(items), length))
        weights = self.parameters if parameters is None else parameters
        model = self._model.architecture
        return limited(model.decoder(weights, jnp.asarray(source), length=length), length)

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
        min_p: float | None = None,
        best_of: int | None = None,
        restart: float | None = None,
        max_length: int | None = None,
        backbone: str | None = None,
        **wrapper: Any,
    ) -> list[str]:
        """A text for each input, or `samples` draws for each in turn. A blank sentence gives "".

        Options that are left out are the run's, and so is the seed. `samples` draws even if the
        run searches: at a temperature of 1, unless the run or the call sets another. For a run on
        plain text, an input is a prefix, and its text is that prefix and what follows it.
        `max_length` is the most tokens in an output. An output also stops at a pretrained model's
        last position.
        `wrapper` is `guard`, `noisy_channel` or their options, named as under `eval`.
        """
        settings = dataclasses.replace(self._folder.config.eval, checked=False)  # It needs data.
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
            min_p=min_p,
            best_of=best_of,
            restart=restart,
            max_length=max_length,
            prefix_tokens=0,
            **wrapper,
        )
        decoding.require_fit(erasing_of(self._model), exact=False)
        if seed is not None and not decoding.draws:
            _log.warning(f"the seed has no effect on {decoding.label}; set samples or temperature")
        prefixes = None
        if inputs is not None and self.source_kind == "none" and self._folder.config.data.path:
            inputs = checked_texts(inputs, "prefix")
            prefixes = Prefixes(self.tokeniser, inputs, decoding.max_length or self._fitting)
        else:
            inputs = self._reader.listed(inputs)
        items = np.arange(len(inputs)).repeat(samples or 1)
        # No model has trained on a blank source, so it would invent a sentence.
        is_text = self.source_kind == "source"
        blank = np.array([is_text and isinstance(x, str) and not x.strip() for x in inputs], bool)
        (wanted,), texts = np.nonzero(~blank[items]), [""] * len(items)
        runner = self._runner(inputs, backbone, len(wanted), seed, decoding.wrapper)
        if not len(wanted):
            return texts
        model, items = decoding.wrapper.around(self._model), items[wanted]
        begun = prefixes.rows[items] if prefixes else None
        runner.require_room([model], items, np.ones(len(items)) + (begun.lengths if begun else 0))
        limits = np.full(len(items), decoding.max_length or self._fitting)
        rows = list(outputs(runner, model, decoding, items, limits, begun, wanted)[0].lists())
        for place, item, row in zip(wanted, items.tolist(), rows, strict=True):
            texts[place] = prefixes.text(item, row) if prefixes else self.tokeniser.decode(row)
        if cut := [row for row in rows if row[-1:] != [self.tokeniser.end]]:
            _log.warning(
                f"{len(cut):,} of {len(rows):,} outputs had not ended after {max(map(len, cut)):,} "
                "tokens; max_length raises that limit, as far as the model has positions"
            )
        return texts

    def log_prob(
        self, inputs: Any, texts: Any, *, backbone: str | None = None, **wrapper: Any
    ) -> np.ndarray:
        """Each text's log-probability in nats, its end token included. No text is cut.

        A text that is largely unknown to the tokeniser has none, and gets NaN. Give an input for
        each text, one for all, or None for a model with no source. `wrapper` is as in `generate`,
        and by default the run's. For a model that retries it is an estimate, with no bias.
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
        runner = self._runner(inputs, backbone, len(texts), None, options)
        items = np.arange(len(texts)) % len(inputs)
        if (chat := self._reader.prompts) and chat.chat:
            prompts, rows = chat.answered([inputs[i] for i in items], texts, self.tokeniser)
            split, items = dataclasses.replace(runner.split, prompts=prompts), np.arange(len(texts))
            runner = dataclasses.replace(runner, split=split)
        else:
            rows = self.tokeniser.rows([*map(self.tokeniser.reference, texts)])
        unknown = np.array([self.tokeniser.unknown_share(row) for row in rows.lists()])
        if strange := np.count_nonzero(unknown):
            _log.warning(
                f"{strange:,} of {len(texts):,} texts hold something that is not in the model's "
                "vocabulary, and are scored with the unknown token in its place, or as NaN where "
                f"that is over {MOST_UNPREDICTED:.0%} of their tokens"
            )
        sizes: dict[str, Any] = {"limits": self._fitting, "vocabulary": self.tokeniser.size}
        model, settings = options.around(self._model), self._folder.config.eval
        losses = text_losses(runner, model, items, rows, settings=settings, **sizes)
        return np.where(unknown > MOST_UNPREDICTED, np.nan, -rows.sums(losses.total))

    def evaluate(
        self,
        split: str = "test",
        *,
        data: str | os.PathLike[str] | None = None,
        text: str | os.PathLike[str] | None = None,
        pairs: str | os.PathLike[str] | None = None,
        chats: str | os.PathLike[str] | None = None,
        judge: str | os.PathLike[str] | None = None,
        measures: str = "",
        only: str = "",
        items: int = 0,
        lowercase: bool | None = None,
        tokenize: str | None = None,
        **decoding: Any,
    ) -> dict[str, Any]:
        """The scores that `ssjax evaluate` prints. They are saved in the run's folder too.

        Args:
            split: val or test.
            data: The run's dataset, if it has moved, or another.
            text, pairs, chats: A file of that kind, which is scored whole.
            judge: On real text, a teacher-forced run's folder or a pretrained model, which stands
                for the truth.
            measures: Further ones, built in or FILE.py:NAME, with commas between them.
            only: The keys of the measures that are wanted, if not all are.
            items: Score at most so many, spread evenly over the split. 0 takes all.
            lowercase, tokenize: In place of the run's `eval.lowercase` and `eval.tokenize`.
            decoding: `beams`, `length_penalty`, `temperature`, `top_k`, `top_p`, `min_p`,
                `best_of`, `restart`, `checked`, `max_length`, `prefix_tokens`, `guard`,
                `noisy_channel`, or an option of those two.
        """
        refuse_if(split not in ("val", "test"), f"split={split!r}: give val or test")
        way = Decoding.of(self._folder.config.eval, **decoding)
        given = {"lowercase": lowercase, "tokenize": tokenize, "judge": judge and os.fspath(judge)}
        options: dict[str, Any] = {name: x for name, x in given.items() if x is not None}
        options |= {"measures": measures, "only": only, "items": items}
        with as_dataset({"data": data, "text": text, "pairs": pairs, "chats": chats}) as path:
            evaluator = Evaluator.open(self._folder, split, data=path, any_data=True, **options)
            return json.loads(files.to_json(evaluate(evaluator, self.step, way).scores))

    def export(
        self,
        out: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        adapter: bool = False,
        precision: str = "float32",
    ) -> dict[str, Any]:
        """Writes the weights, tokeniser and settings into the folder `out`, and lists the files.

        A pretrained model is written as a folder that `transformers` opens, in the `precision`
        `float32` or `base`, or with `adapter` as one that `peft` opens. An earlier export of
        another model is replaced only with `overwrite`.
        """
        prompts = self._reader.prompts
        tokenisers = {"target": self.tokeniser, "source": prompts.tokeniser if prompts else None}
        place = files.absolute(out)
        form: dict[str, Any] = {"overwrite": overwrite, "adapter": adapter, "precision": precision}
        return export(self._folder, self.step, self._model, tokenisers, place, **form)

    def _runner(
        self,
        inputs: list[Any],
        backbone: str | None,
        rows: int,
        seed: int | None = None,
        wrapper: Wrapper | None = None,
    ) -> Runner:
        config, tokeniser = self._folder.config, self.tokeniser
        seed = config.seed if seed is None else seed
        if not (isinstance(seed, int | np.integer) and 0 <= seed < 2**31):
            raise UserError(f"seed must be a whole number from 0 to 2**31 - 1, got {seed!r}")
        split = Split(
            ids=[],
            result_ids=[],
            captions=[],
            encoded=Rows.of([], tokeniser.pad),
            specials=Specials.of(tokeniser),
            rules=tokeniser.rules,
            **self._reader.sources(inputs, backbone),
        )
        size = min((wrapper or Wrapper()).batch_size(config.eval.batch_size), rows)
        return Runner(mesh=self._mesh, split=split, seed=seed, batch_size=size)
