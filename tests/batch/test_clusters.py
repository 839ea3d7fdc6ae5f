"""Every way of executing gives the scores of a plain run."""

import os
import shlex
import signal
import subprocess
import threading
import time

import pytest
from batch.archives import (
    COMMAND,
    DAYS,
    assert_equal,
    assert_like_library,
    configure,
    library_pairs,
    manifest,
    run_config,
    stored,
    table,
)

from oceanverify.batch import workers
from oceanverify.batch.execution import Execution

distributed = pytest.importorskip("distributed")
psutil = pytest.importorskip("psutil")
PARTITION = os.environ.get("OCEANVERIFY_TEST_SLURM")
needs_slurm = pytest.mark.skipif(not PARTITION, reason="needs the Slurm that .ci/slurm starts")
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}


def listening(processes):
    sockets = (each for process in processes for each in process.net_connections())
    return {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}


def test_processes_on_loopback_survive_a_killed_worker(archive, clean, monkeypatch):
    clusters, seen, real = [], {}, workers.local_cluster
    monkeypatch.setattr(workers, "local_cluster", lambda e: clusters.append(real(e)) or clusters[0])

    def kill_a_worker():
        deadline = time.monotonic() + 120
        while len(stored(archive)) < 2 and time.monotonic() < deadline:
            time.sleep(0.005)
        pids = [nanny.pid for nanny in clusters[0].workers.values()]
        seen["addresses"] = listening(map(psutil.Process, [os.getpid(), *pids]))
        seen["before"] = stored(archive)
        os.kill(pids[0], signal.SIGKILL)

    killer = threading.Thread(target=kill_a_worker)
    killer.start()
    outcome = run_config(configure(archive, execution={"kind": "processes", "cores": 2}))
    killer.join()
    assert seen["addresses"] == {"127.0.0.1"}
    assert outcome.manifest["complete"]
    assert seen["before"].items() < stored(archive).items()
    assert_equal(table(archive, "daily"), clean)
    assert_like_library(archive, library_pairs(archive))


@pytest.mark.parametrize("key", ["address", "scheduler_file"])
def test_a_running_scheduler(finished, clean, key):
    for period in sorted(finished.glob("results/store/cases/*/*/*/*.npz"))[:6]:
        period.unlink()
    file = {"scheduler_file": str(finished / "scheduler.json")}
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=2, processes=False, scheduler_kwargs=file, **LOOPBACK
    ) as cluster:
        where = {"address": cluster.scheduler_address, "scheduler_file": "scheduler.json"}[key]
        outcome = run_config(configure(finished, execution={"kind": "scheduler", key: where}))
        # One task for each period: their own graphs stayed on the worker.
        assert cluster.scheduler.n_tasks == outcome.computed > 0
    assert_equal(table(finished, "daily"), clean)


def test_no_worker_is_no_endless_wait(archive):
    with distributed.LocalCluster(n_workers=0, **LOOPBACK) as cluster:
        execution = {"kind": "scheduler", "address": cluster.scheduler_address, "wait": 0.002}
        with pytest.raises(TimeoutError, match="no worker"):
            run_config(configure(archive, execution=execution))


@pytest.mark.parametrize(
    ("kind", "lines"),
    [
        ("slurm", ["#SBATCH -p short", "#SBATCH -A sea", "#SBATCH -t 02:30:00", "#SBATCH -x"]),
        ("pbs", ["#PBS -q short", "#PBS -A sea", "#PBS -l walltime=02:30:00", "#PBS -x"]),
        ("lsf", ["#BSUB -q short", '#BSUB -P "sea"', "#BSUB -W 02:30", "#BSUB -x"]),
    ],
)
def test_job_scripts(tmp_path, kind, lines):
    pytest.importorskip("dask_jobqueue")
    options = {"queue": "short", "account": "sea", "walltime": "02:30", "directives": "-x"}
    execution = Execution(kind=kind, interface="lo", cores=4, prologue="module load a", **options)
    with workers.job_cluster(execution, tmp_path) as cluster:
        script = cluster.job_script()
        assert listening([psutil.Process()]) == {"127.0.0.1"}
    assert {*lines, "module load a"} <= set(script.splitlines())
    assert "--nthreads 1" in script


@needs_slurm
def test_slurm_workers(archive, clean):
    execution = {"kind": "slurm", "jobs": 2, "queue": PARTITION, "interface": "lo", "wait": 2}
    assert run_config(configure(archive, execution=execution)).computed == DAYS
    assert_equal(table(archive, "daily"), clean)
    assert_like_library(archive, library_pairs(archive))


@needs_slurm
def test_slurm_job_array(archive, clean):
    command = shlex.join([*COMMAND, "run", str(configure(archive)), "--no-report"])
    options = ["--wait", "--array=1-2", f"--partition={PARTITION}", f"--chdir={archive}"]
    wrap = f"--wrap={command} --shard $SLURM_ARRAY_TASK_ID/2"
    subprocess.run(["sbatch", *options, wrap], check=True, timeout=300)
    logs = [path.read_text() for path in archive.glob("slurm-*.out")]
    assert [f"{DAYS // 2} computed" in log and "\x1b" not in log for log in logs] == [True, True]
    assert manifest(archive)["complete"]
    assert_equal(table(archive, "daily"), clean)
