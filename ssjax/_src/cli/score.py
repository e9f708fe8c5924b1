"""Scores any system's captions or translations against references.

  ssjax score --references=captions_val2017.json --candidates=results.json
  ssjax score --translation --references=test.de --candidates=output.de
  ssjax score --translation --lowercase --references=test.csv --candidates=outputs.tsv

Prints BLEU-1 to 4, ROUGE-L and CIDEr-D for captions. With --translation: sacreBLEU, chrF, the word
and character error rates, exact match, ROUGE-L and CIDEr-D. Both come with the tokeniser's name,
the number of items that were scored, and the number with no candidate, which are scored as empty.
"""

from collections.abc import Sequence

from ssjax._src.cli import options, scoring
from ssjax._src.errors import UserError

FLAGS: options.FlagTable = {
    "references": (
        tuple,
        "Any caption file that `ssjax prepare` reads. With --translation, a table of sources and "
        "references, or a file of one sentence a line; repeat the flag for further references.",
    ),
    "candidates": (
        str,
        'COCO results JSON: [{"image_id": 7, "caption": "a cat"}, ...]. With --translation, one '
        "sentence a line, a table of sources and outputs, or such JSON whose image_id is the "
        "item's number from 1.",
    ),
    **scoring.READING,
    **scoring.MATCHING,
}


def run(flags: options.Flags, inputs: Sequence[str]) -> None:
    if not (flags.references and all(flags.references) and flags.candidates):
        raise UserError("give --references and --candidates, each the path of a file")
    if flags["candidates"].present > 1:
        raise UserError("--candidates is given twice; score one file at a time")
    from ssjax._src import files
    from ssjax._src.measures import matching
    from ssjax._src.measures.scoring import score_texts
    from ssjax._src.prepare.results import read_systems
    from ssjax.config import Eval

    references, (results,) = read_systems([flags.candidates], scoring.reading(flags))
    texts = list(results.values()), list(references.values())
    settings = Eval(**options.given(flags, scoring.MATCHING))
    scores = score_texts(*texts, settings, translation=flags.translation).scores
    del scores["estimates"]
    counts = {"scored": len(results), "without_candidate": results.missing}
    print(files.to_json(scores | matching.record(settings) | counts))
