"""What each batch system says of a job, played by small programs, and what a run does about it.

The answers of Grid Engine 8.1.9 and HTCondor 25.7 are shortened from those programs' output. Those
of PBS and LSF have the form of published examples, and were never compared with the real systems.
The wording of LSF's reasons is made up.
"""

import json
import shlex

import pytest

from coexdbscan.execution.job_states import ask_states
from tests.execution.queues import failure, placed


def says(out="", error="", status=0):
    """A shell program with this output."""
    return f"printf %s {shlex.quote(out)}; printf %s {shlex.quote(error)} >&2; exit {status}"


def slurm(line):
    return "squeue", says(f"3|RUNNING|None\n{line}\n")


def sge(code=None, details=None):
    job = f"<job_list><JB_job_number>7</JB_job_number><state>{code}</state></job_list>"
    listing = says(f"<job_info><job_info>{job if code else ''}</job_info></job_info>")
    record = says(f"=====\njob_number:                 7\nowner:      me\n{details}\n")
    absent = says(error="Following jobs do not exist: \n7\n", status=1)
    return "qstat", f'if [ "$1" = -xml ]; then {listing}; fi; {record if details else absent}'


def pbs(code, comment=None):
    lines = ["Job Id: 7.head.example", "Job_Name = a", f"job_state = {code}"]
    lines += [f"comment = {comment}"] * bool(comment)
    return "qstat", says("\n    ".join([*lines, "etime = Mon Feb 13 19:00:07 2023\n"]))


def lsf(**record):
    answer = {"COMMAND": "bjobs", "JOBS": 1, "RECORDS": [{"JOBID": "7", **record}]}
    return "bjobs", says(json.dumps(answer), status=255 * ("ERROR" in record))


def htcondor(status, hold="undefined", reason="undefined"):
    return "condor_q", says(f"7\t{status}\t{hold}\t{reason}\n")


PBS_FINISHED = "qstat: 7.head Job has finished, use -x or -H to obtain historical job information"
SGE_REMARKS = """scheduling info:            queue instance "a@n1" dropped because it is full
                            cannot run at host "n2" because it offers only hl:mem_free=1.2G
                            cannot run in PE "smp" because it only offers 0 slots"""

GONE = [
    ("slurm", slurm("")),
    ("sge", sge()),
    ("pbs", ("qstat", says(error=PBS_FINISHED, status=35))),
    ("pbs", ("qstat", says(error="qstat: Unknown Job Id 7.head", status=153))),
    ("pbs", ("qstat", says(error="qstat: Unknown Job Id Error 7.head.example", status=153))),
    ("pbs", pbs("C")),
    ("lsf", lsf(STAT="EXIT", PEND_REASON="")),
    ("lsf", lsf(ERROR="Job <7> is not found")),
    ("htcondor", ("condor_q", says())),
    ("htcondor", htcondor(4)),
]
FAILED = [
    ("slurm", slurm("7|PENDING|launch failed requeued held"), "launch failed requeued held"),
    (
        "sge",
        sge("Eqw", "error reason    1:      can't open output\nscheduling info:  Job is in error"),
        "can't open output",
    ),
    (
        "pbs",
        pbs("H", "job held, too many failed attempts to run"),
        "job held, too many failed attempts to run",
    ),
    ("lsf", lsf(STAT="PSUSP", PEND_REASON="Pre-execution failed;"), "Pre-execution failed"),
    ("htcondor", htcondor(5, 7, "Failed to open 'a.out'"), "Failed to open 'a.out'"),
]
ALIVE = [
    ("slurm", slurm("7|PENDING|JobHeldUser"), "pending (JobHeldUser)"),
    (
        "sge",
        sge("qw", SGE_REMARKS),
        'pending (cannot run at host "n2" because it offers only hl:mem_free=1.2G; '
        'cannot run in PE "smp" because it only offers 0 slots)',
    ),
    ("sge", sge("hqw", "scheduling info:  Job is in hold state"), "held (Job is in hold state)"),
    ("sge", sge("r", "scheduling info:  There are no messages available"), "running"),
    ("sge", sge(None, "job_name: hidden by .sge_qstat"), "not listed"),
    (
        "pbs",
        pbs("Q", "Not Running: Insufficient amount of resou\n\trce: ncpus "),
        "pending (Not Running: Insufficient amount of resource: ncpus)",
    ),
    ("pbs", pbs("H"), "held"),
    ("pbs", pbs("S"), "S"),
    ("lsf", lsf(STAT="PEND", PEND_REASON="No suitable hosts;"), "pending (No suitable hosts)"),
    ("lsf", lsf(STAT="PSUSP", PEND_REASON="Suspended by user;"), "held (Suspended by user)"),
    ("lsf", lsf(ERROR="no daemon"), "state unknown (no daemon)"),
    ("htcondor", htcondor(1), "pending"),
    ("htcondor", htcondor(5, 1, "via condor_hold"), "held (via condor_hold)"),
]
# The commands that submit and cancel a job, what the first prints, and the one that asks.
COMMANDS = {
    "slurm": ("sbatch", "scancel", "Submitted batch job 7", "squeue"),
    "sge": ("qsub", "qdel", 'Your job 7 ("a") has been submitted', "qstat"),
    "pbs": ("qsub", "qdel", "7.head", "qstat"),
    "lsf": ("bsub", "bkill", "Job <7> is submitted to queue <normal>.", "bjobs"),
    "htcondor": ("condor_submit", "condor_rm", "1 job(s) submitted to cluster 7.", "condor_q"),
}


@pytest.mark.parametrize(
    ("system", "program", "state"),
    [
        *[(system, program, "ended") for system, program in GONE],
        *[(system, program, f"failed to start ({why})") for system, program, why in FAILED],
        *ALIVE,
    ],
)
def test_each_systems_answer_is_understood(command, system, program, state):
    command(*program)
    assert str(ask_states(system, ["7"], [])["7"]) == state


def test_pbs_answers_for_some_jobs_and_complains_of_others(command):
    command("qstat", says("Job Id: 8.head\n    job_state = R\n", PBS_FINISHED, 35))
    states = ask_states("pbs", ["7.head", "8.head", "77.head"], [])
    assert [state.name for state in states.values()] == ["ended", "running", "state unknown"]


@pytest.mark.parametrize("system", COMMANDS)
def test_an_outage_ends_no_job(command, system):
    command(COMMANDS[system][-1], says(error="cannot reach the server", status=1))
    assert str(ask_states(system, ["7"], [])["7"]) == "state unknown (cannot reach the server)"


@pytest.mark.parametrize("system", ["sge", "pbs", "lsf"])
def test_an_answer_in_another_form_ends_no_job(command, system):
    command(COMMANDS[system][-1], says("RECORDS of this site: 7 is waiting"))
    assert ask_states(system, ["7"], [])["7"].name == "state unknown"


def run_with(command, folder, system, program, patience):
    """Return a run's error, and how many jobs it submitted and cancelled."""
    submit, cancel, accepted, _ = COMMANDS[system]
    logs = command(submit, says(accepted)), command(cancel)
    command(*program)
    settings = {"disk": "1GB"} if system == "htcondor" else {}
    message = failure(placed(folder, system, settings, patience), folder)
    return message, [len(log.read_text().splitlines()) for log in logs]


@pytest.mark.parametrize(("system", "program"), dict(GONE).items())
def test_jobs_that_end_before_they_connect_end_the_run(command, tmp_path, system, program):
    message, counts = run_with(command, tmp_path, system, program, "30s")
    assert message.startswith("3 jobs ended before they connected; look at") and counts == [3, 3]


@pytest.mark.parametrize(("system", "program", "why"), FAILED)
def test_jobs_in_error_are_cancelled_and_quoted(command, tmp_path, capfd, system, program, why):
    message, counts = run_with(command, tmp_path, system, program, "30s")
    assert f" failed to start ({why}); " in message and counts == [3, 3]
    assert capfd.readouterr().err.count(f": failed to start ({why})") == 3


def test_a_reason_is_logged_again_only_if_more_than_its_figures_change(command, tmp_path, capfd):
    program = "qstat", r"printf 'Job Id: 7\n  job_state = Q\n  comment = %s kB free\n' $$"
    message, counts = run_with(command, tmp_path, "pbs", program, "1s")
    assert message.startswith("no worker for") and counts == [1, 1]
    assert len((tmp_path / "qstat.log").read_text().splitlines()) > 1
    assert capfd.readouterr().err.count("job 7.head: pending (") == 1
