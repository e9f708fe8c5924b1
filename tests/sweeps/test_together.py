"""Two sweeps at once in one folder."""

from ssjax._src.sweeps import execution
from tests.sweeps.real_sweeps import snapshot, sweep


def test_while_a_sweep_runs_its_folder_admits_only_its_shards(tmp_path, monkeypatch):
    def meanwhile(mine, everyone):
        monkeypatch.setattr(execution, "run_jobs", lambda *_: [])
        before = snapshot(tmp_path)
        for methods, fields in (("gated", {}), ("teacher_forcing", {"train__steps": 11})):
            assert "is running in" in sweep(tmp_path, methods, status=2, **fields).err
        assert snapshot(tmp_path) == before
        sweep(tmp_path, "teacher_forcing", ["--shard_count=2", "--shard_index=1"])
        return []

    monkeypatch.setattr(execution, "run_jobs", meanwhile)
    sweep(tmp_path, "teacher_forcing")
    assert execution.run_jobs is not meanwhile
    sweep(tmp_path, "gated")
