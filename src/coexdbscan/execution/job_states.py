"""Asking a batch system how jobs stand, and putting every system's answer in the same words.

Each system has a line in `_SYSTEMS`: a function that runs the system's command and gives each job's
own state code and reason, and the patterns that translate those to a `JobState`.

A job counts as ended only on the system's word. A command that fails, or an answer that cannot be
read, leaves the state unknown, so that a controller's outage never costs jobs their place.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from textwrap import shorten
from typing import NamedTuple, TypeAlias
from xml.etree import ElementTree

from coexdbscan.execution.commands import call, complaint

ENDED = "ended"  # the job has finished, or has left the queue
FAILED = "failed to start"  # the system keeps the job after an error, and will not try it again
_UNKNOWN = "state unknown"
_LONGEST_REASON = 300


class JobState(NamedTuple):
    """A job's state, such as "pending" or `ENDED`, and the system's reason for it, if any."""

    name: str
    reason: str = ""

    def __str__(self) -> str:
        return f"{self.name} ({self.reason})" if self.reason else self.name


# For each job's number, the state in the system's own code.
_Report: TypeAlias = dict[str, JobState]


def _ask_slurm(numbers: Sequence[str], options: Sequence[str]) -> _Report:
    listing = call(["squeue", *options, "--me", "--all", "--noheader", "--format=%A|%T|%r"]).stdout
    report = dict.fromkeys(numbers, JobState(ENDED))
    for line in listing.splitlines():
        number, _, rest = line.strip().partition("|")
        code, _, reason = rest.partition("|")
        report[number] = JobState(code.lower(), "" if reason == "None" else reason)
    return report


def _ask_sge(numbers: Sequence[str], options: Sequence[str]) -> _Report:
    """Read states from the listing, and reasons from `qstat -j`.

    Only `qstat -j` tells which jobs exist, as a user's `.sge_qstat` file can filter the listing.
    """
    listing = ElementTree.fromstring(call(["qstat", "-xml"]).stdout).iter("job_list")
    codes = {job.findtext("JB_job_number"): job.findtext("state") for job in listing}
    details = call(["qstat", "-j", ",".join(numbers)], check=False)
    records = _records(details.stdout, r"job_number: +(\d+)")
    if not records and "do not exist" not in complaint(details):
        raise OSError(complaint(details))
    report = dict.fromkeys(numbers, JobState(ENDED))
    for number, record in records.items():
        code = codes.get(number) or "not listed"
        reason = _field(record, r"error reason +\d+:(.*)")
        if not reason and "q" in code:  # The job is waiting.
            # Remarks on the whole cluster come first, and those on this job last.
            remarks = _field(record, r"scheduling info:(.*(?:\n +.*)*)").splitlines()
            reason = "; ".join(remark.strip() for remark in remarks[-2:])
        report[number] = JobState(code, reason)
    return report


def _ask_pbs(numbers: Sequence[str], options: Sequence[str]) -> _Report:
    """Read `qstat -f` of PBS Pro or Torque, which exits with an error if any job has gone."""
    done = call(["qstat", "-f", *numbers], check=False)
    # The server's name, after the first dot, may be written in another way than qsub wrote it.
    gone = re.findall(r"Unknown Job Id(?: Error)? (\d+)", done.stderr)
    gone += re.findall(r"(\d+)\S* Job has finished", done.stderr)
    found = dict.fromkeys(gone, JobState(ENDED))
    unwrapped = done.stdout.replace("\n\t", "")
    for sequence_number, record in _records(unwrapped, r"Job Id: (\d+)").items():
        code, comment = _field(record, r" +job_state =(.*)"), _field(record, r" +comment =(.*)")
        found[sequence_number] = JobState(code, comment)
    unknown = JobState(_UNKNOWN, " ".join(done.stderr.split()))
    return {number: found.get(re.split(r"\D", number)[0], unknown) for number in numbers}


def _ask_lsf(numbers: Sequence[str], options: Sequence[str]) -> _Report:
    """Read the JSON of LSF 10.1, in which a job that is long gone has only an ERROR."""
    done = call(["bjobs", "-json", "-o", "jobid stat pend_reason", *numbers], check=False)
    if "RECORDS" not in done.stdout:
        raise OSError(complaint(done))
    report = {}
    for record in json.loads(done.stdout)["RECORDS"]:
        error = record.get("ERROR", "")
        if "is not found" in error:
            report[record["JOBID"]] = JobState(ENDED)
        else:
            reason = record.get("PEND_REASON", error).rstrip("; ")
            report[record["JOBID"]] = JobState(record.get("STAT", _UNKNOWN), reason)
    return report


def _ask_htcondor(numbers: Sequence[str], options: Sequence[str]) -> _Report:
    """Give a held job's code as JobStatus/HoldReasonCode, such as 5/7."""
    attributes = ["ClusterId", "JobStatus", "HoldReasonCode", "HoldReason"]
    listing = call(["condor_q", *options, *numbers, "-autoformat:t", *attributes]).stdout
    report = dict.fromkeys(numbers, JobState(ENDED))
    for number, status, hold, reason in re.findall(r"(?m)^(\d+)\t(\d+)\t(\w+)\t(.*)", listing):
        report[number] = JobState(f"5/{hold}", reason) if status == "5" else JobState(status)
    return report


def _records(text: str, heading: str) -> dict[str, str]:
    """Split text at each line that starts with the pattern, and key each part by its group."""
    parts = re.split(f"^{heading}", text, flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def _field(record: str, line: str) -> str:
    """Return the group of the first line that starts with the pattern, or "" if there is none."""
    found = re.search(f"^{line}", record, re.MULTILINE)
    return found[1].strip() if found else ""


class _System(NamedTuple):
    """How to ask a system, and what its answers mean.

    `meanings` gives each state a pattern for the start of "CODE REASON". The first match counts.
    A code that matches none is shown as it is.
    """

    ask: Callable[[Sequence[str], Sequence[str]], _Report]
    meanings: Mapping[str, str]


# A hold that a person has placed is "held", and is waited for. A hold after an error is FAILED.
_SYSTEMS = {
    "slurm": _System(_ask_slurm, {FAILED: r"pending .*(requeued.held|JobHoldMaxRequeue)"}),
    "sge": _System(
        _ask_sge,
        {FAILED: r"E", "held": r"hR?(qw|wq) ", "pending": r"(qw|Rq) ", "running": r"h?R?[rt] "},
    ),
    "pbs": _System(
        _ask_pbs,
        {
            FAILED: r"H .*too many failed attempts",
            ENDED: r"[CF] ",
            "held": r"H ",
            "pending": r"[QTW] ",
            "running": r"[ER] ",
        },
    ),
    "lsf": _System(
        _ask_lsf,
        {
            FAILED: r"PSUSP .*[Pp]re-?exec",
            ENDED: r"(DONE|EXIT) ",
            "held": r"PSUSP ",
            "pending": r"PEND ",
            "running": r"RUN ",
        },
    ),
    "htcondor": _System(
        _ask_htcondor,
        {
            "held": r"5/(1|15|16) ",  # by condor_hold, at submission, or while input is spooled
            FAILED: r"5/",
            ENDED: r"[34] ",
            "pending": r"1 ",
            "running": r"[26] ",
            "suspended": r"7 ",
        },
    ),
}


def ask_states(system: str, numbers: Sequence[str], options: Sequence[str]) -> dict[str, JobState]:
    """Return the state of each job, by its number. Moab and OAR are not asked, and give none.

    `options` point SLURM's or HTCondor's command to the controller that took the jobs.
    """
    if system not in _SYSTEMS:
        return {}
    ask, meanings = _SYSTEMS[system]
    try:
        report = ask(numbers, options)
    except (ElementTree.ParseError, KeyError, OSError, ValueError) as error:
        report = dict.fromkeys(numbers, JobState(_UNKNOWN, str(error)))
    states = {}
    for number in numbers:
        code, reason = report.get(number, JobState(_UNKNOWN))
        names = (name for name, start in meanings.items() if re.match(start, f"{code} {reason}"))
        states[number] = JobState(next(names, code), shorten(reason, _LONGEST_REASON))
    return states
