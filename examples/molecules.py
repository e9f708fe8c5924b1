"""Whether outputs are molecules, written as SMILES, with RDKit as the judge.

  pip install rdkit
  ssjax evaluate --workdir=runs/qm9 --temperature=1 \\
      --measures=examples/molecules.py:VALID,examples/molecules.py:DISTINCT
"""

from rdkit import Chem, rdBase

from ssjax import lab


def _canonical(subject: lab.Subject) -> list[str]:
    """Each output in its one standard spelling, or "" if it is no molecule."""
    with rdBase.BlockLogs():
        molecules = [Chem.MolFromSmiles(text) for text in subject.outputs]
    return ["" if each is None else Chem.MolToSmiles(each) for each in molecules]


def _distinct(subject: lab.Subject) -> float:
    valid = [each for each in subject.once(_canonical) if each]
    return len(set(valid)) / max(len(valid), 1)


VALID = lab.Measure(
    key="valid_molecules",
    label="valid molecules",
    better="higher",
    compute=lambda subject: [bool(each) for each in subject.once(_canonical)],
    note="the share of outputs that RDKit reads as a molecule of at least one atom.",
)
DISTINCT = lab.Measure(
    key="distinct_molecules",
    label="distinct molecules",
    better=None,
    compute=_distinct,
    note="the different molecules among the valid outputs, over the number of those outputs.",
)
