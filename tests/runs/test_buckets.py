"""Run folders in a bucket, through a stand-in in memory that has Cloud Storage's habits."""

import io
import itertools
import types

import fsspec
import pytest
from etils.epath import backend, gpath

from ssjax._src import files
from ssjax._src.runs import logs
from ssjax._src.runs.folder import RunFolder


class Bucket(fsspec.AbstractFileSystem):
    """It has objects and no folders, and caches listings unless fsspec's settings say not to."""

    protocol = ("gs", "gcs")
    cachable = False

    def __init__(self, **options):
        super().__init__(**options)
        self.objects, self.writes, self.now = {}, [], 0.0

    def wait(self, seconds):
        self.now += seconds

    def ls(self, path, detail=True, **_):
        path = self._strip_protocol(path)
        found = self.dircache.get(path)
        if not found:
            inside = [name[len(path) + 1 :] for name in self.objects if name.startswith(f"{path}/")]
            found = [self.info(f"{path}/{name}") for name in {x.split("/")[0] for x in inside}]
            self.dircache[path] = found
        if not found:
            raise FileNotFoundError(path)
        return found if detail else [entry["name"] for entry in found]

    def info(self, path, **_):
        path = self._strip_protocol(path)
        if path in self.objects:
            return {"name": path, "type": "file", "size": len(self.objects[path])}
        if any(name.startswith(f"{path}/") for name in self.objects):
            return {"name": path, "type": "directory", "size": 0}
        raise FileNotFoundError(path)

    def put_object(self, path, content):
        self.objects[self._strip_protocol(path)] = content
        self.writes.append((self._strip_protocol(path), self.now))

    def _open(self, path, mode="rb", **_):
        if mode == "rb":
            return io.BytesIO(self.objects[self.info(path)["name"]])
        bucket = self

        class Upload(io.BytesIO):
            def close(self):
                if not self.closed:
                    bucket.put_object(path, self.getvalue())
                super().close()

        return Upload()

    def cp_file(self, source, target, **_):
        if source in self.objects:
            self.put_object(target, self.objects[source])

    def rm_file(self, path):
        self.objects.pop(path, None)


@pytest.fixture
def folder(monkeypatch):
    for protocol in Bucket.protocol:
        monkeypatch.setitem(fsspec.config.conf, protocol, {})
    monkeypatch.setattr(gpath, "_is_tf_installed", lambda: False)
    return RunFolder("gs://b/run")


@pytest.fixture
def bucket(folder, monkeypatch):
    bucket = Bucket()
    monkeypatch.setattr(backend.fsspec_backend, "_get_filesystem", lambda name: bucket)
    clock = types.SimpleNamespace(monotonic=lambda: bucket.now, sleep=bucket.wait)
    for module in (files, logs):
        monkeypatch.setattr(module, "time", clock, raising=False)
    monkeypatch.setattr(files, "_written", {}, raising=False)
    return bucket


def test_a_step_that_another_process_saves_is_seen(folder, bucket):
    for step in (1, 2):
        bucket.put_object(f"b/run/checkpoints/{step}/commit_success.txt", b"")
        assert folder.checkpoints.steps()[-1] == step


def test_a_damaged_step_is_set_aside_though_a_bucket_makes_no_folders(folder, bucket):
    bucket.put_object("b/run/checkpoints/5/commit_success.txt", b"")
    bucket.put_object("b/run/checkpoints/5/progress/metadata", b"torn")
    ((step, error),) = folder.checkpoints.newest_whole({}).damaged.items()
    folder.checkpoints.set_aside(step, error)
    assert folder.checkpoints.steps() == []
    (moved,) = (name for name, content in bucket.objects.items() if content == b"torn")
    assert moved.startswith("b/run/damaged/5-")


def test_logs_are_sent_by_time_and_on_demand_and_no_name_twice_in_a_second(folder, bucket):
    def sent():
        return len(logs.read_metrics(folder.path))

    folder.mark("running")
    folder.mark("finished")
    log = logs.Logs(folder.path, 0, lambda line: True)
    for step in range(1, 100):
        log.write("train", step, {"loss": 1.0})
    assert sent() == 0
    bucket.wait(10)
    log.write("train", 100, {"loss": 1.0})
    assert sent() == 100
    log.write("train", 101, {"loss": 1.0})
    log.flush()
    assert sent() == 101
    log.write("train", 102, {"loss": 1.0})
    log.close()
    assert sent() == 102
    (events,) = (content for name, content in bucket.objects.items() if "/tensorboard/" in name)
    assert events.count(b"train/loss") == 102
    for (name, earlier), (other, later) in itertools.pairwise(sorted(bucket.writes)):
        assert name != other or later - earlier >= 1
