"""Scores any system's captions or translations against references.

  ssjax score --references=captions_val2017.json --candidates=results.json
  ssjax score --translation --references=test.de --candidates=output.de

Prints BLEU-1 to 4, ROUGE-L and CIDEr-D, or sacreBLEU, with the number of items that were scored
and the number that have references but no candidate.
"""

import json
from collections.abc import Sequence

from absl import flags as absl_flags

from ssjax._src.errors import UserError


def define_flags(flags: absl_flags.FlagValues) -> None:
    def text(name: str, description: str) -> None:
        absl_flags.DEFINE_string(name, None, description, flag_values=flags)

    absl_flags.DEFINE_multi_string(
        "references",
        None,
        "Any caption file that `ssjax prepare` reads. With --translation, a file of one sentence "
        "a line; repeat the flag for further references.",
        flag_values=flags,
    )
    text(
        "candidates",
        'COCO results JSON: [{"image_id": 7, "caption": "a cat"}, ...]. With --translation, one '
        "sentence a line, or such JSON whose image_id is the line's number from 1.",
    )
    absl_flags.DEFINE_bool(
        "translation", False, "Score line-aligned text with sacreBLEU.", flag_values=flags
    )
    text("id_column", "The references' column that names the picture. A name, or a number from 1.")
    text("caption_column", "The references' column of captions.")
    text("encoding", "The files' encoding, if it is not UTF-8, UTF-16 or Windows-1252.")


def run(flags: absl_flags.FlagValues, inputs: Sequence[str]) -> None:
    _check(flags)
    from ssjax._src.prepare.captions import read_reference_lines, read_references
    from ssjax._src.prepare.readers.columns import Layout
    from ssjax._src.prepare.results import read_results

    if flags.translation:
        references = read_reference_lines(flags.references, flags.encoding)
    else:
        layout = Layout(flags.id_column, flags.caption_column, encoding=flags.encoding)
        references = read_references(flags.references[0], layout)
    results = read_results(
        flags.candidates, references, encoding=flags.encoding, lines=flags.translation
    )
    # In the references' order, so that rounding does not depend on the order of the results.
    keys = [key for key in references if key in results]
    texts = [results[key] for key in keys], [references[key] for key in keys]
    if flags.translation:
        from ssjax._src.measures.translation import translation_scores

        scores = translation_scores(*texts)
    else:
        from ssjax._src.measures.captions import caption_scores

        scores = caption_scores(*texts).corpus
    counts = {"scored": len(keys), "without_candidate": len(references) - len(keys)}
    print(json.dumps(scores | counts))


def _check(flags: absl_flags.FlagValues) -> None:
    if not (flags.references and all(flags.references) and flags.candidates):
        raise UserError("give --references and --candidates, each the path of a file")
    if flags["candidates"].present > 1:
        raise UserError("--candidates is given twice; score one file at a time")
    if len(flags.references) > 1 and not flags.translation:
        raise UserError("--references is given twice; only --translation takes several files")
    for name in ("id_column", "caption_column"):
        if flags.translation and flags[name].present:
            raise UserError(f"--{name} has no effect with --translation, which reads whole lines")
