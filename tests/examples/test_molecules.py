import pathlib
import runpy
import types

EXAMPLE = runpy.run_path(str(pathlib.Path(__file__).parents[2] / "examples/molecules.py"))


def subject_of(*outputs):
    subject = types.SimpleNamespace(outputs=outputs, once=lambda compute: compute(subject))
    return subject


def test_an_open_ring_a_carbon_with_five_bonds_and_an_empty_text_are_not_molecules():
    subject = subject_of("C1CC1", "C1CC", "C(C)(C)(C)(C)C", "")
    assert EXAMPLE["VALID"].compute(subject) == [True, False, False, False]


def test_two_spellings_of_ethanol_are_one_molecule():
    assert EXAMPLE["DISTINCT"].compute(subject_of("CCO", "OCC", "COC", "C(")) == 2 / 3
