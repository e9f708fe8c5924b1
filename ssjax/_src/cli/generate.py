"""Captions new pictures, answers sources and conversations, or draws samples.

An INPUT is a picture or a folder of pictures. For a run on text, it is a sentence, or a file with
one on each line. A run on plain text needs none, and continues any that it is given. An exact task
with no source takes none. A chat model takes a sentence as the user's turn, or whole conversations
in --chats. Where data.prompt names columns, a sentence is a JSON object that has them.

Prints one JSON object an output, with `input` and `caption`, and with --samples also `sample`. A
blank sentence to translate gets an empty `caption`.

Example:
  ssjax generate --workdir=runs/mine holiday.jpg more_pictures/
  ssjax generate --workdir=runs/mine --samples=5 --top_p=0.9 holiday.jpg
  ssjax generate --workdir=runs/text --samples=5 "Two dogs"
  ssjax generate --model=HuggingFaceTB/SmolLM2-135M-Instruct "Name a fruit."
"""

import itertools
import json
from collections.abc import Sequence

from ssjax._src.cli import options, published
from ssjax._src.errors import refuse_if

TAKES_INPUTS = True


FLAGS: options.FlagTable = {
    **options.CHECKPOINT,
    **published.FLAGS,
    **options.DECODING,
    "chats": (str, "A file of conversations. Each gets its next answer, or its last one anew."),
    "samples": (int, "Draw so many outputs for each input, in place of a search.", None, 1, 10**7),
    "seed": (int, "The seed of the draws, by default the run's."),
    "backbone": (str, "What made the run's features, if they came from a file or it has moved."),
}


def run(flags: options.Flags, inputs: Sequence[str]) -> None:
    published.check(flags)
    refuse_if(flags.chats and inputs, "give either --chats or inputs")
    step = options.step(flags)
    from ssjax._src.evaluation.loaded import Run, inputs_of
    from ssjax._src.training import runtime

    runtime.set_up()
    folder = published.open_folder(flags)
    loaded = Run(folder, folder.find_step(step))
    names = inputs_of(loaded, inputs, flags.chats)
    texts = loaded.generate(
        names or None,
        samples=flags.samples,
        seed=flags.seed,
        backbone=flags.backbone,
        **options.given(flags, options.DECODING),
    )
    shown = [getattr(each, "messages", each) for each in names] or [None]
    places = itertools.product(shown, range(flags.samples or 1))
    for (name, sample), text in zip(places, texts, strict=True):
        number = {"sample": sample} if flags.samples else {}
        print(json.dumps({"input": name, **number, "caption": text}))
