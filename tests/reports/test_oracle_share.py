import pytest
from etils import epath

from ssjax._src.reports.oracle_share import oracle_share_table
from ssjax._src.reports.results import read_sweep
from tests.reports.invented_sweeps import plain_run, write_sweep


def runs(kl, substitute, insert=0.5):
    by_distance = {"substitute": [substitute], "insert": [insert]}
    return [plain_run(seed, kl=kl, recovery_by_distance=by_distance) for seed in range(3)]


@pytest.mark.parametrize(
    ("kl", "recovery", "oracle", "cells"),
    [
        (0.14, 0.96, 1.0, ["+0.040", "0.95", "met"]),
        (0.16, 0.96, 1.0, ["+0.060", "0.95", "misses KL"]),
        (0.10, 0.60, 1.0, ["+0.000", "0.50", "misses recovery"]),
        (0.10, 0.96, 0.1, ["+0.000", "n/a", "no gain to match"]),
    ],
)
def test_the_share_is_of_the_oracle_s_gain_over_the_baseline(tmp_path, kl, recovery, oracle, cells):
    arms = {"forced": runs(0.1, 0.2), "gated": runs(kl, recovery), "oracle": runs(0, oracle, 0.4)}
    write_sweep(tmp_path, arms, oracle="oracle")
    row = oracle_share_table(read_sweep(epath.Path(tmp_path))).rows[0]
    assert (row.name, [row.cells[i] for i in (1, 2, -1)]) == ("gated", cells)
    assert row.cells[3] == "n/a"  # The oracle loses after an insertion.
