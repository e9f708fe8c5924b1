import pytest

from tests.commands import ssjax
from tests.reports.invented_sweeps import plain_run, write_sweep


def runs(kl, substitute, burst=4.0, mixed=2.0, delete=0.001):
    kinds = {"substitute": substitute, "burst": burst, "mixed": mixed, "delete": delete}
    by_distance = {kind: [value] for kind, value in kinds.items()}
    return [plain_run(seed, kl=kl, recovery_kl_by_distance=by_distance) for seed in range(3)]


def rows(tmp_path, block, arms):
    write_sweep(tmp_path, {"forced": runs(0.1, 8.0), **arms})
    page = tmp_path / "page.md"
    page.write_text(f"<!-- ssjax: {block} -->\n<!-- /ssjax -->\n")
    result = ssjax("report", f"--workdir={tmp_path}", f"--page={page}")
    assert result.status == 0, result.err
    lines = [line.strip("| ") for line in page.read_text().splitlines() if line.startswith("|")]
    return dict(line.split(" | ", 1) for line in lines[2:])


@pytest.mark.parametrize(
    ("kind", "cell"),
    [("substitute", "75.0%"), ("burst", "0.0%"), ("mixed", "-50.0%"), ("delete", "n/a")],
)
def test_the_share_removed_is_of_the_baseline_s_recovery_kl(tmp_path, no_figures, kind, cell):
    assert rows(tmp_path, f"removed {kind}", {"a": runs(0.1, 2.0, mixed=3.0)}) == {"a": cell}


def test_a_seed_with_an_infinite_divergence_is_not_left_out_of_a_share(tmp_path, no_figures):
    arms = {"a": [*runs(0.1, 2.0)[:2], runs(0.1, None)[2]], "b": runs(0.1, 2.0)[:2]}
    assert rows(tmp_path, "removed substitute", arms) == {"a": "n/a", "b": "75.0% (2 of 3 seeds)"}


def test_a_verdict_names_each_part_of_the_aim_that_is_missed(tmp_path, no_figures):
    arms = {
        "good": runs(0.14, 0.7),
        "costly": runs(0.16, 0.7),
        "weak": runs(0.1, 0.9, mixed=2.1),
        "infinite": runs(0.1, None),
    }
    assert rows(tmp_path, "verdicts kl=0.05 substitute=0.9 mixed=0", arms) == {
        "good": "met",
        "costly": "KL",
        "weak": "substitute, mixed",
        "infinite": "substitute n/a",
    }


def test_a_block_can_show_some_methods_with_all_their_varied_values(tmp_path, no_figures):
    arms = {name: runs(0.1, 4.0) for name in ("a x=1", "a x=2", "b")}
    assert list(rows(tmp_path, "removed substitute methods=a", arms)) == ["a x=1", "a x=2"]


def test_damage_sums_three_tokens_and_takes_the_mean_of_three_kinds(tmp_path, no_figures):
    def damaged(*substitutions):
        others = {"insert": [2, 1, 0], "delete": [1, 0.5, 0.5], "burst": [9, 9, 9]}
        return [
            plain_run(
                seed,
                corruption_loss=first,
                corruption_loss_by_distance={"substitute": [first, 0.75, 0.25], **others},
            )
            for seed, first in enumerate(substitutions)
        ]

    arms = {"forced": damaged(6, 6, 6), "a": damaged(0, 3, 6), "infinite": damaged(0, 0, None)}
    arms["other"] = damaged(0, 3, 6)
    for run in arms["other"]:
        run["scores"]["depends_on"] = {"items": "ab12"}
    # The differences are -2, -1 and 0, and Student's t for two degrees of freedom is 4.303.
    assert rows(tmp_path, "damage", arms) == {
        "forced": "7.00 | 3.00 | 2.00 | 4.00 | n/a | n/a | n/a",
        "a": "4.00 | 3.00 | 2.00 | 3.00 | -1.000 | -3.484 to +1.484 | 25%",
        **dict.fromkeys(("infinite", "other"), " | ".join(["n/a"] * 7)),
    }
