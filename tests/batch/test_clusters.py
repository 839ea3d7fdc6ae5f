"""Every way of executing gives the scores of a plain run."""

import asyncio
import os
import shlex
import ssl
import subprocess
import sys

import pytest
from batch.archives import (
    COMMAND,
    DAYS,
    assert_equal,
    assert_like_library,
    configure,
    days,
    library_pairs,
    manifest,
    noted,
    periods,
    run_config,
    table,
)

from oceanverify.batch import surveying, workers
from oceanverify.batch.config import load_config
from oceanverify.batch.execution import Execution
from oceanverify.batch.running import run

distributed = pytest.importorskip("distributed")
psutil = pytest.importorskip("psutil")
PARTITION = os.environ.get("OCEANVERIFY_TEST_SLURM")
needs_slurm = pytest.mark.skipif(not PARTITION, reason="needs the Slurm that .ci/slurm starts")
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}


def listening(processes):
    sockets = (each for process in processes for each in process.net_connections())
    return {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}


DYING = """
import os, pathlib, signal
from oceanverify.batch import computing
from oceanverify.cli import main

real, once = computing._refuse_changed, pathlib.Path("once")

def dying(files):
    names = " ".join(file.path for file in files)
    if "sst_20231229" in names or ("sst_20240104" in names and not once.exists()):
        if "sst_20240104" in names:
            once.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    real(files)

computing._refuse_changed = dying
main()
"""


@pytest.mark.skipif(sys.platform != "linux" or os.cpu_count() < 2, reason="needs forked workers")
def test_a_process_that_dies_costs_only_the_period_that_kills_it(archive, clean):
    command = [sys.executable, "-c", DYING, "run", configure(archive, execution={}), "--no-report"]
    assert subprocess.run(command, cwd=archive, capture_output=True).returncode == 1
    assert list(noted(archive)) == days(2)
    assert "process died" in noted(archive)[days(2)[0]]["message"]
    assert_equal(table(archive, "daily"), clean.drop_isel(time=2))


@pytest.mark.parametrize("kind", ["auto", "processes"])
def test_threads_and_new_processes_where_none_can_be_forked(archive, clean, monkeypatch, kind):
    monkeypatch.setattr(workers, "_can_fork", lambda: False)
    monkeypatch.setattr(surveying, "_EXAMINED_TOGETHER", (64, 64))  # so that only one pool starts
    run_config(configure(archive, execution={"kind": kind, "cores": 2}))
    assert_equal(table(archive, "daily"), clean)


@pytest.mark.parametrize("key", ["address", "scheduler_file"])
def test_a_running_scheduler(finished, clean, key):
    for period in periods(finished)[:6]:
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
    assert "tls://127.0.0.1" in script


@needs_slurm
def test_slurm_workers_serve_only_their_own_run(archive, clean, monkeypatch):
    clusters, refused, real = [], [], workers.job_cluster
    monkeypatch.setattr(workers, "job_cluster", lambda *a: clusters.append(real(*a)) or clusters[0])

    async def greet(address, **options):
        await (await distributed.comm.connect(address, timeout=5, **options)).close()

    def connect_without_credentials(what, done, total):
        if clusters and not refused:
            address = clusters[0].scheduler_address
            bare = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # trusts anyone, and has no certificate
            bare.check_hostname, bare.verify_mode = False, ssl.CERT_NONE
            asyncio.run(greet(address, **clusters[0].security.get_connection_args("client")))
            for target in (address, address.replace("tls:", "tcp:")):
                with pytest.raises((OSError, TimeoutError, distributed.comm.CommClosedError)):
                    asyncio.run(greet(target, ssl_context=bare))
                refused.append(target)
            assert {key.stat().st_mode & 0o077 for key in archive.glob("**/logs/.dask*")} == {0}

    execution = {"kind": "slurm", "jobs": 2, "queue": PARTITION, "interface": "lo", "wait": 2}
    config = load_config(configure(archive, execution=execution))
    assert run(config, report=False, progress=connect_without_credentials).computed == DAYS
    assert len(refused) == 2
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
