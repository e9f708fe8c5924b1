import pytest
from etils import epath

from ssjax._src.reports import drawing, figures
from ssjax._src.reports.results import read_sweep
from tests.reports.invented_sweeps import plain_run, write_full_sweep, write_sweep


def planned(folder):
    return {f.name: f for f in figures.plan(read_sweep(epath.Path(folder))) if f.panels}


def test_a_curve_is_the_mean_where_every_seed_has_a_value(tmp_path):
    runs = [
        plain_run(seed, loss_by_position={"greedy": losses, "count": [5, 5, 5, 0]})
        for seed, losses in enumerate([[1, 2, 3, 0], [3, None, 7, 0]])
    ]
    (panel,) = planned(write_sweep(tmp_path, {"a": runs}))["loss_by_position"].panels
    curve = panel.series["a"]
    assert (panel.title, list(curve.x), list(curve.y)) == ("Greedy history", [1, 3], [2, 5])
    assert curve.y_sd == pytest.approx([2**0.5, 8**0.5])


@pytest.mark.parametrize(("x", "y"), [("recovery", "kl"), ("corruption_loss", "nll")])
def test_fidelity_is_plotted_against_recovery(tmp_path, x, y):
    runs = [plain_run(seed, **{"nll": 99, x: 1 + 2 * seed, y: 10 + 4 * seed}) for seed in (0, 1)]
    (panel,) = planned(write_sweep(tmp_path, {"a": runs}))["fidelity_recovery"].panels
    point = panel.series["a"]
    assert [*point.x, *point.y, *point.x_sd, *point.y_sd] == pytest.approx([2, 12, 2**0.5, 8**0.5])


def test_variants_whose_names_differ_in_a_last_number_share_a_line(tmp_path):
    names = ["a", "a_0.9", "a_1e-2", "a_guard", "a_guard_0.9"]
    runs = {name: [plain_run(0, nll=1, corruption_loss=2)] for name in names}
    (panel,) = planned(write_sweep(tmp_path, runs))["fidelity_recovery"].panels
    lines = [series.line for series in panel.series.values()]
    assert lines == [(), ("a",), ("a",), (), ("a_guard",)]


def test_a_line_has_one_colour_and_no_two_arms_look_alike(tmp_path):
    names = [f"{stem}_{x}" for stem in "abcdefghi" for x in (1, 2, 3)] + ["alone"]
    runs = {name: [plain_run(0, nll=1, corruption_loss=2)] for name in names}
    looks = drawing.looks(planned(write_sweep(tmp_path, runs))["fidelity_recovery"], names)
    colours = [look["color"] for look in looks.values()]
    assert colours[:3] == [colours[0]] * 3
    assert len(set(colours[:21])) == 7
    assert len({(look["color"], look["marker"]) for look in looks.values()}) == len(names)


def test_real_text_has_corruption_loss_in_place_of_the_exact_figures(tmp_path):
    names = set(planned(write_full_sweep(tmp_path, ["a"], exact=False)))
    assert "corruption_loss" in names
    assert not names & {"recovery", "regret_by_position"}


def test_any_two_of_sixteen_arms_differ_in_two_ways():
    looks = [drawing.style(arm) for arm in range(16)]
    for i, look in enumerate(looks):
        assert all(sum(look[key] != other[key] for key in look) >= 2 for other in looks[:i])
