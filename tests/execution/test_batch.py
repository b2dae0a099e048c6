"""Job scripts, and batch systems played by small programs. test_slurm.py has a real one."""

import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import dask
import pytest

from coexdbscan.errors import JobError
from coexdbscan.execution.batch import BatchSystem, JobId
from coexdbscan.execution.keys import new_keys
from coexdbscan.execution.placement import Placement
from tests.execution.queues import failure, placed, template

CONFIGS = Path(__file__).parents[2] / "cluster_configs"
ODD = """a b'c"d $(touch x) `touch x` $HOME; touch x"""


def system(name):
    return BatchSystem(name, "run NAME\n", "NAME", ["submit"], ["cancel"], reads_stdin=False)


@pytest.mark.parametrize(
    ("queue", "directive"),
    [
        ("slurm", "#SBATCH --cpus-per-task=8"),
        ("pbs", "#PBS -l select=1:ncpus=8"),
        ("sge", "#$ -pe smp 8"),
        ("lsf", "#BSUB -n 8"),
        ("htcondor", "MY.DaskWorkerCores = 8"),
    ],
)
def test_shipped_configurations_render(tmp_path, monkeypatch, queue, directive):
    monkeypatch.chdir(tmp_path)
    placement = Placement(dask=CONFIGS / f"{queue}.yaml")
    script = template(placement).system("tls://127.0.0.1:1", {}).script
    assert directive in script
    assert "--nthreads 1 --memory-limit 3.73GiB --nworkers 8" in script
    assert placement.worker_count() == 32


@pytest.mark.parametrize(
    ("queue", "from_file", "from_option"),
    [
        ("slurm", "--mem=30G", "--mem=45G"),
        ("pbs", ":mem=30GB", ":mem=45GB"),
        ("sge", "-l mem_free=3815M", "-l mem_free=5723M"),
        ("lsf", '-R "rusage[mem=30518MB/host]"', '-R "rusage[mem=45777MB/host]"'),
        ("htcondor", "DaskWorkerMemory = 32000000000", "DaskWorkerMemory = 48000000000"),
    ],
)
def test_shipped_configurations_ask_for_what_workers_may_use(
    tmp_path, monkeypatch, queue, from_file, from_option
):
    monkeypatch.chdir(tmp_path)
    for memory, request in [(None, from_file), ("6GB", from_option)]:
        placement = Placement(dask=CONFIGS / f"{queue}.yaml", memory=memory)
        assert f"{request}\n" in template(placement).system("tls://127.0.0.1:1", {}).script


@pytest.mark.parametrize(
    ("queue", "settings", "memory", "directive"),
    [
        ("sge", {"resource-spec": "m_mem_free=1G,gpu_mem=2G"}, "3GB", "m_mem_free=3G,gpu_mem=2G"),
        ("sge", {"job-extra-directives": ["-l h_vmem=1.5G"]}, "3GB", "-l h_vmem=5G"),
        ("sge", {"resource-spec": "h_vmem=1.5G"}, "500MB", "-l h_vmem=1.5G"),
        ("sge", {"resource-spec": "h_data={mib_per_job}M"}, "3GB", "-l h_data=2862M"),
        ("pbs", {"resource-spec": "nodes=1:ppn={cores},mem=1gb"}, "3GB", "nodes=1:ppn=1,mem=3gb"),
        ("slurm", {"job-mem": "1200M"}, "3GB", "--mem=3600M"),
        ("slurm", {"job-extra-directives": ["--mem-per-cpu 1G"]}, "3GB", "--mem-per-cpu 3G"),
        ("lsf", {"mem": 10**9, "lsf-units": "mb"}, "3GB", "-M 3000"),
    ],
)
def test_a_request_that_is_spelt_out_grows_with_the_memory_option(
    tmp_path, queue, settings, memory, directive
):
    placement = replace(placed(tmp_path, queue, settings), memory=memory)
    assert f"{directive}\n" in template(placement).system("tls://127.0.0.1:1", {}).script


def test_settings_in_a_job_script_stay_text(tmp_path):
    python = tmp_path / ODD
    python.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    python.chmod(0o700)
    settings = {"python": str(python), "local-directory": f"$NODE_DISK/{ODD}"}
    settings |= {"interface": f"ib{ODD}", "death_timeout": f"9{ODD}", "worker-command": "w;>x"}
    script = template(placed(tmp_path, "pbs", settings)).system(f"tls://{ODD}", {}).script
    environment = {**os.environ, "NODE_DISK": "/node disk"}
    words = subprocess.check_output(
        ["bash", "-c", script], cwd=tmp_path, env=environment, text=True
    )
    expected = {f"/node disk/{ODD}", f"ib{ODD}", f"9{ODD}", "w;>x", f"tls://{ODD}"}
    assert expected <= set(words.splitlines())
    assert not (tmp_path / "x").exists()


def test_a_former_key_of_dask_jobqueue_is_refused_with_its_new_name(tmp_path):
    with pytest.raises(JobError, match="env-extra: rename it to job-script-prologue"):
        template(placed(tmp_path, "slurm", {"env-extra": ["module load python"]}))


@pytest.mark.parametrize(
    ("queue", "key"),
    [
        ("slurm", "job-mem"),
        ("slurm", "project"),
        ("slurm", "shebang"),
        ("slurm", "log-directory"),
        ("pbs", "resource-spec"),
        ("sge", "interface"),
        ("lsf", "ncpus"),
        ("oar", "memory-per-core-property-name"),
        ("htcondor", "local-directory"),
    ],
)
def test_no_setting_can_start_a_line(tmp_path, queue, key):
    with pytest.raises(JobError, match=re.escape(f"{queue}.{key}: ")):
        template(placed(tmp_path, queue, {key: "#!1\ntouch x"}))


@pytest.mark.parametrize(
    ("name", "output", "job"),
    [
        ("slurm", "90% of 2027's hours used\nSubmitted batch job 12", JobId("12")),
        ("slurm", "Submitted batch job 12 on cluster c2", JobId("12", "c2")),
        ("slurm", "12;c2", JobId("12", "c2")),
        ("slurm", "12", JobId("12")),
        ("pbs", "3 jobs queued\n12.other-server", JobId("12.other-server")),
        ("moab", "\nMoab.12", JobId("Moab.12")),
        ("sge", 'Your job 12 ("a") has been submitted', JobId("12")),
        ("lsf", "4096 MB a core\nJob <12> is submitted to queue <q1>.", JobId("12")),
        ("oar", "[ADMISSION RULE] walltime 7200\nOAR_JOB_ID=12", JobId("12")),
        ("htcondor", "1 job(s) submitted to cluster 12.", JobId("12")),
    ],
)
def test_a_jobs_number_is_told_from_notices(command, name, output, job):
    command("submit", f"cat <<'END'\n{output}\nEND")
    assert system(name).submit("job0") == job


@pytest.mark.parametrize("ending", [">&2; exit 255", "; exit 1", "; exit 0", ">&2; exit 0"])
@pytest.mark.parametrize("name", ["lsf", "pbs", "slurm"])
def test_a_refusal_is_quoted_wherever_it_is_written(command, name, ending):
    command("submit", rf"printf '64 cores are too many \377' {ending}")
    with pytest.raises(OSError, match="64 cores are too many"):
        system(name).submit("job0")


def test_oar_gets_its_script_as_arguments(command):
    log = command("submit", "echo OAR_JOB_ID=1")
    replace(system("oar"), script="#!/bin/sh\n#OAR -p 'a>1'\nrun NAME\n").submit("job0")
    assert log.read_text() == "-p a>1 run job0\n"


def test_an_lsf_refusal_ends_a_run_in_any_thread_and_leaves_ctrl_c_alone(tmp_path, command):
    command("bsub", "cat >script; echo 'Bad queue name. Job not submitted.' >&2; exit 255")
    before = signal.getsignal(signal.SIGINT)
    with ThreadPoolExecutor() as thread:
        message = thread.submit(failure, placed(tmp_path, "lsf"), tmp_path).result()
    assert message == "bsub failed: Bad queue name. Job not submitted."
    assert "--name job2 " in (tmp_path / "script").read_text()
    assert signal.getsignal(signal.SIGINT) == before
    assert "dask_jobqueue" not in sys.modules


def test_a_job_is_watched_and_cancelled_on_the_cluster_that_took_it(tmp_path, command):
    submitted = command("sbatch", "echo Submitted batch job 7 on cluster far")
    asked = command("squeue", 'case "$*" in *--clusters=far*) printf "CLUSTER: far\\n7\\n"; esac')
    cancelled = command("scancel")
    placement = placed(tmp_path, "slurm", {"job-extra-directives": ["-M near,far"]})
    assert "no worker for" in failure(placement, tmp_path)
    assert asked.exists() and len(submitted.read_text().splitlines()) == 1
    assert cancelled.read_text() == "--clusters=far 7\n"


def test_equal_numbers_on_two_clusters_are_two_jobs(command):
    command(
        "squeue",
        'case "$1" in --clusters=a) echo "7|PENDING|Priority";; --clusters=down) exit 1; esac',
    )
    jobs = [JobId("7", "a"), JobId("7", "b"), JobId("7", "down")]
    states = system("slurm").states(jobs)
    expected = ["pending (Priority)", "ended", "state unknown (exit status 1)"]
    assert [str(states[job]) for job in jobs] == expected


def test_htcondor_is_asked_at_the_scheduler_that_took_the_job(command):
    asked = command("condor_q")
    submit = ["condor_submit", "-spool", "-rem", "far", "-pool", "other"]
    replace(system("htcondor"), submit_command=submit).states([JobId("7")])
    assert asked.read_text().startswith("-name far -pool other 7 ")


def test_keys_given_as_text_stay_out_of_the_script(tmp_path, command):
    command("qsub", 'cp -p "$1" script; exit 1')
    keys = new_keys().get_tls_config_for_role("worker")
    pair = {"key": keys["key"], "cert": keys["cert"]}
    tls = {"ca-file": keys["ca_file"], "worker": pair, "client": pair, "scheduler": pair}
    assert "qsub failed" in failure(placed(tmp_path, "pbs", comm={"tls": tls}), tmp_path)
    script = tmp_path / "script"
    (encoded,) = re.findall(r"INHERIT_CONFIG=(\S+)", script.read_text())
    settings = str(dask.config.deserialize(encoded))
    assert "key.pem" in settings and "PRIVATE KEY" not in settings
    assert script.stat().st_mode & 0o077 == 0
    assert not list(tmp_path.rglob("*.pem"))
