"""The launchers, against stand-ins that record their arguments and contact nothing."""

import os
import pathlib
import shutil
import signal
import subprocess
import sys
import time

import pytest

ROOT = pathlib.Path(__file__).parents[2]
AWKWARD = [
    '--workdir=my runs/it\'s "new"',
    "--config.name=$HOME `id` $(id) ; & * \\ é",
    "two\nlines",
    "",
]
TPU = ["--name=slice", "--zone=somewhere"]

RECORD = """#!/bin/bash
printf '%s\\0' "${0##*/}" "$@" $'\\1' >>"$HOME/calls"
"""
STAND_INS = {
    "ssjax": """
echo "$JAX_PLATFORMS ${CUDA_VISIBLE_DEVICES-all} ${SRUN_CPUS_PER_TASK-}" >"$HOME/environment"
echo "${XLA_PYTHON_CLIENT_PREALLOCATE-true}" >"$HOME/preallocate"
trap 'sleep 0.1; touch "$HOME/saved"; exit "${STATUS_ON_TERM:-143}"' TERM
echo $$ >"$HOME/pid.new" && mv "$HOME/pid.new" "$HOME/pid"
for _ in $(seq "${TICKS:-0}"); do sleep 0.05; done
exit "${STATUS:-0}"
""",
    "nvidia-smi": 'exit "${DRIVER_STATUS:-0}"',
    "sbatch": 'cat >"$HOME/job"',
    "srun": 'while [[ $1 == -* ]]; do shift; done; exec "$@"',
    "scancel": 'kill -TERM "$(cat "$HOME/pid")"',
    "scontrol": "",
    "gcloud": 'remote=${!#}; cd "$HOME" && exec sh -c "${remote#--command=}"',
    "python3": """
if [[ $* == *"pip install"*--target* ]]; then
  mkdir -p "${@: -2:1}/bin" && cp "${0%/*}/python3.12" "${@: -2:1}/bin/${!#}"
fi
""",
    "python3.12": "",
    "pip": 'exit "${PIP_STATUS:-0}"',
}


class Host:
    """A home folder whose PATH finds the stand-ins before any real program."""

    def __init__(self, home):
        self.home = home
        programs = home / "ssjax-venv/bin"
        programs.mkdir(parents=True)
        for name, body in STAND_INS.items():
            (programs / name).write_text(RECORD + body)
            (programs / name).chmod(0o755)
        self.environment = {"HOME": str(home), "PATH": f"{programs}:{os.defpath}"}

    def start(self, command, **variables):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        environment = self.environment | variables
        return subprocess.Popen(command, cwd=self.home, env=environment, encoding="utf-8", **pipes)

    def launch(self, name, *arguments, **variables):
        return finish(self.start([ROOT / f"scripts/launch_{name}.sh", *arguments], **variables))

    def start_job(self, **variables):
        return self.start(["bash", "job"], SLURM_JOB_ID="7", **variables)

    def calls(self, program=None):
        log = self.home / "calls"
        records = log.read_text("utf-8").split("\0\1\0")[:-1] if log.exists() else []
        calls = [record.split("\0") for record in records]
        return [call[1:] for call in calls if call[0] == program] if program else calls

    def seen_environment(self):
        return (self.home / "environment").read_text().split()

    def running_pid(self):
        for _ in range(3000):
            if (self.home / "pid").exists():
                return int((self.home / "pid").read_text())
            time.sleep(0.01)
        raise AssertionError("ssjax never started")


def finish(process):
    out, err = process.communicate(timeout=60)
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path / "a home")


def test_every_script_and_the_slurm_job_pass_shellcheck(host):
    host.launch("slurm", "--shards=2", "--", "sweep")
    scripts = [*ROOT.glob("*/*.sh"), host.home / "job"]
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    command = [shutil.which("shellcheck", path=path), "-x", *scripts, ROOT / "studies/run.sh"]
    assert command[0], "shellcheck is not installed; it comes with the dev extra"
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("name", ["gpu", "slurm", "tpu", "evaluate"])
def test_help_gives_the_options_and_an_example(host, name):
    done = host.launch(name, "--help")
    assert (done.returncode, host.calls()) == (0, [])
    for part in (f"Usage: launch_{name}.sh", "--dry-run", f"  scripts/launch_{name}.sh --"):
        assert part in done.stdout
    assert "shellcheck" not in done.stdout


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("gpu", ["--gpus=0,1", "--", "train"]),
        ("evaluate", ["--workdir=a b", "--"]),
        ("evaluate", ["--workdir=a b", "--gpus=1", "--"]),
        ("tpu", [*TPU, "--install=file:///a b.whl", "--", "train"]),
        ("slurm", ["--nodes=2", "--sbatch=--comment=it's mine", "--", "train"]),
    ],
)
def test_a_dry_run_runs_nothing_and_prints_what_a_real_one_runs(tmp_path, name, arguments):
    real, dry = Host(tmp_path / "real"), Host(tmp_path / "dry")
    assert real.launch(name, *arguments, *AWKWARD).returncode == 0
    printed = dry.launch(name, "--dry-run", *arguments, *AWKWARD).stdout
    assert dry.calls() == []
    assert finish(dry.start(["sh", "-c", printed])).returncode == 0
    assert dry.calls() == [call for call in real.calls() if call[0] != "nvidia-smi"] != []
    result = "job" if name == "slurm" else "environment"
    assert (dry.home / result).read_bytes() == (real.home / result).read_bytes()


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("gpu", [], "give an ssjax command"),
        ("gpu", ["--", "--workdir=a"], "give an ssjax command"),
        ("gpu", ["--gpus", "0", "--", "train"], "unknown option '--gpus'"),
        ("evaluate", [], "--workdir is required"),
        ("evaluate", ["--workdir=a", "--patience=soon"], "--patience takes a whole number"),
        ("tpu", ["--name=slice", "--", "train"], "--zone are required"),
        ("slurm", ["--nodes=0", "--", "train"], "--nodes takes a whole number of at least 1"),
        ("slurm", ["--cpus=2", "--sbatch=-c4", "--", "train"], "not in both"),
        ("slurm", ["--nodes=2", "--", "sweep"], "only train takes --nodes"),
        ("slurm", ["--shards=2", "--", "train"], "only sweep takes --shards"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(host, name, arguments, message):
    done = host.launch(name, *arguments)
    assert (done.returncode, host.calls()) == (2, [])
    assert message in done.stderr


def test_a_missing_ssjax_is_named_before_a_job_is_queued(host):
    if shutil.which("ssjax", path=os.defpath):
        pytest.skip("ssjax is installed for the whole system")
    (host.home / "ssjax-venv/bin/ssjax").unlink()
    done = host.launch("slurm", "--", "train")
    assert (done.returncode, host.calls()) == (2, [])
    assert "ssjax is not on the PATH" in done.stderr


def test_the_gpu_launcher_passes_on_arguments_and_status(host):
    assert host.launch("gpu", "--gpus=2,3", "--", "train", *AWKWARD, STATUS="3").returncode == 3
    assert host.calls("ssjax") == [["train", *AWKWARD]]
    assert host.seen_environment() == ["cuda,cpu", "2,3"]


def test_a_host_with_no_gpu_is_refused(host):
    done = host.launch("gpu", "--", "train", DRIVER_STATUS="9")
    assert (done.returncode, host.calls("ssjax")) == (2, [])
    assert "finds no GPU" in done.stderr


def test_sigterm_to_the_gpu_launcher_reaches_the_trainer(host):
    launcher = host.start([ROOT / "scripts/launch_gpu.sh", "--", "train"], TICKS="600")
    host.running_pid()
    launcher.terminate()
    assert finish(launcher).returncode == 143
    assert (host.home / "saved").exists()


@pytest.mark.parametrize(
    ("options", "environment"), [([], ["cpu", "all"]), (["--gpus=7"], ["cuda,cpu", "7"])]
)
def test_evaluation_follows_the_run_on_the_cpu_unless_given_gpus(host, options, environment):
    host.launch("evaluate", AWKWARD[0], "--patience=60", *options, "--", *AWKWARD[1:])
    assert host.calls("ssjax") == [
        ["evaluate", AWKWARD[0], "--follow", "--patience=60", *AWKWARD[1:]]
    ]
    assert host.seen_environment() == environment


def test_an_evaluator_claims_no_gpu_memory_in_advance_and_a_trainer_does(host):
    host.launch("evaluate", "--workdir=a", "--gpus=0")
    assert (host.home / "preallocate").read_text() == "false\n"
    host.launch("gpu", "--gpus=0", "--", "train")
    assert (host.home / "preallocate").read_text() == "true\n"


@pytest.mark.parametrize(
    ("command", "worker", "added"), [("train", "all", ["--distributed"]), ("sweep", "0", [])]
)
def test_only_training_runs_on_every_tpu_host(host, command, worker, added):
    done = host.launch("tpu", *TPU, "--project=p", "--", command, *AWKWARD, STATUS="3")
    (gcloud,) = host.calls("gcloud")
    assert gcloud[:-1] == [
        *("compute", "tpus", "tpu-vm", "ssh", "slice"),
        *("--zone=somewhere", "--project=p", f"--worker={worker}"),
    ]
    assert (done.returncode, host.calls("ssjax")) == (3, [[command, *AWKWARD, *added]])
    assert host.seen_environment()[0] == "tpu,cpu"


@pytest.mark.parametrize(("status", "runs"), [(0, 1), (1, 0)])
def test_a_tpu_run_starts_only_after_a_good_install(host, status, runs):
    options = [*TPU, "--install=file:///a b.whl"]
    assert host.launch("tpu", *options, "--", "train", PIP_STATUS=str(status)).returncode == status
    assert "--worker=all" in host.calls("gcloud")[0]
    assert host.calls("pip")[0][-1] == "ssjax[tpu] @ file:///a b.whl"
    assert len(host.calls("ssjax")) == runs


def test_a_tpu_host_gets_a_python_that_is_new_enough_from_uv(host):
    assert host.launch("tpu", *TPU, "--install=file:///a.whl", "--", "train").returncode == 0
    assert [call[0] for call in host.calls()[:4]] == ["gcloud", "python3", "uv", "pip"]
    (uv,) = host.calls("uv")
    assert (uv[0], uv[-1]) == ("venv", "ssjax-venv")
    assert uv[uv.index("--python") + 1].startswith(">=3.11")
    assert "--seed" in uv  # Without it, the environment has no pip.


def test_a_tpu_host_s_own_python_is_used_if_it_is_named(host):
    host.launch("tpu", *TPU, "--install=file:///a.whl", "--python=python3.12", "--", "train")
    assert host.calls("python3.12") == [["-m", "venv", "ssjax-venv"]]
    assert host.calls("python3") == host.calls("uv") == []


def test_a_detached_tpu_run_outlives_the_launcher(host):
    done = host.launch("tpu", *TPU, "--detach", "--", "train", *AWKWARD, TICKS="600")
    os.kill(host.running_pid(), signal.SIGTERM)  # raises if it has ended
    assert (done.returncode, host.calls("ssjax")) == (0, [["train", *AWKWARD, "--distributed"]])
    assert (host.home / "ssjax.log").exists()


@pytest.mark.parametrize(
    ("nodes", "gpus", "tasks", "platforms", "added"),
    [
        (1, 4, 1, "cuda,cpu", []),
        (2, 4, 4, "cuda,cpu", ["--distributed"]),
        (2, 0, 1, "cpu", ["--distributed"]),
    ],
)
def test_several_nodes_get_one_process_a_gpu(host, nodes, gpus, tasks, platforms, added):
    options = [f"--nodes={nodes}", f"--gpus={gpus}", "--grace=90", "--sbatch=--comment=a 'b'"]
    host.launch("slurm", *options, "--", "train", *AWKWARD)
    assert set(host.calls("sbatch")[0]) == {
        *("--job-name=ssjax", "--requeue", "--open-mode=append", "--signal=B:USR1@90"),
        *(f"--nodes={nodes}", f"--ntasks-per-node={tasks}", "--comment=a 'b'"),
        f"--cpus-per-task={16 if (nodes, gpus) == (1, 4) else 4}",
        *([f"--gpus-per-node={gpus}"] if gpus else []),
    }
    assert finish(host.start_job(SLURM_CPUS_PER_TASK="6")).returncode == 0
    assert host.calls("ssjax") == [["train", *AWKWARD, *added]]
    assert host.seen_environment() == [platforms, "all", "6"]


@pytest.mark.parametrize(
    ("option", "asked"),
    [
        ("--cpus=2", "--cpus-per-task=2"),
        ("--sbatch=--cpus-per-task=9", "--cpus-per-task=9"),
        ("--sbatch=--cpus-per-gpu=9", "--cpus-per-gpu=9"),
        ("--sbatch=-c9", "-c9"),
    ],
)
def test_the_cpus_that_a_user_asks_for_are_the_only_request(host, option, asked):
    host.launch("slurm", option, "--", "train")
    assert [word for word in host.calls("sbatch")[0] if word.startswith(("--cpus", "-c"))] == [
        asked
    ]


@pytest.mark.parametrize("status", [0, 1, 143])
def test_a_job_that_ends_before_its_time_limit_is_not_requeued(host, status):
    host.launch("slurm", "--", "train")
    assert finish(host.start_job(STATUS=str(status))).returncode == status
    assert host.calls("scontrol") == []


@pytest.mark.parametrize(
    ("restarts", "status", "requeued"),
    [(0, 143, True), (1, 143, True), (2, 143, False), (0, 0, False)],
)
def test_near_its_time_limit_an_unfinished_job_saves_and_requeues(host, restarts, status, requeued):
    host.launch("slurm", "--requeues=2", "--", "train")
    job = host.start_job(TICKS="600", SLURM_RESTART_COUNT=str(restarts), STATUS_ON_TERM=str(status))
    host.running_pid()
    job.send_signal(signal.SIGUSR1)
    assert finish(job).returncode == status
    assert host.calls("scancel") == [["--signal=TERM", "7"]]
    assert host.calls("scontrol") == [["requeue", "7"]] * requeued


def test_a_cancelled_job_waits_for_the_save_and_does_not_requeue(host):
    host.launch("slurm", "--", "train")
    job = host.start_job(TICKS="600", STATUS_ON_TERM="42")
    task = host.running_pid()
    job.terminate()
    os.kill(task, signal.SIGTERM)
    assert (finish(job).returncode, host.calls("scontrol")) == (42, [])


def test_an_arrays_member_takes_its_shard_and_requeues_only_itself(host):
    host.launch("slurm", "--shards=6", "--", "sweep", *AWKWARD)
    assert "--array=0-5" in host.calls("sbatch")[0]
    job = host.start_job(TICKS="600", SLURM_ARRAY_JOB_ID="7", SLURM_ARRAY_TASK_ID="5")
    host.running_pid()
    job.send_signal(signal.SIGUSR1)
    finish(job)
    assert host.calls("ssjax") == [["sweep", *AWKWARD, "--shard_index=5", "--shard_count=6"]]
    assert host.calls("scancel") == [["--signal=TERM", "7_5"]]
    assert host.calls("scontrol") == [["requeue", "7_5"]]
