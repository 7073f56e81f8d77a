"""Tells the reasons that Slurm and Cluster Toolkit write by themselves from a person's. Only the words can tell."""

import re

# slurmctld's, on a node that went away or came back. It also adds these to a reason, after " : ".
ADDED = ("Not responding", "Node unexpectedly rebooted", "ResumeTimeout reached", "reboot issued", "reboot timed out")
# slurmsync's, on finding the VM stopped or gone. It sets the node down, and replaces any reason.
TOOLKIT_DOWNS = ("Instance terminated", "Preempted instance", "Unbacked instance")
TOOLKIT_REPORTS = ("PERFORMANCE", "SDC", "XID", "unspecified")
# We resume with this. Slurm clears it at once, but 24.11 without accounting keeps any reason until the next job.
RETURNED = "fleetmend: returned"
# Follows a health check's reason that we put back. Slurm dates that anew, so it would pass for a new alert.
SEEN = " (seen by fleetmend)"

# slurmctld drains with these, and keeps the reason of a node that has one.
_YIELDING = (
    "Epilog error",
    "Prolog error",
    "Prolog/Epilog failure",
    "Job env setup error",
    "Duplicate jobid",
    "batch job complete failure",
    "Bad core count",
)
# slurmd drains as an administrator would, which replaces any reason.
_AFTER_A_JOB = re.compile(
    r"(Kill task failed|Job step not running)( \(JobId=\d+ StepId=\S+\))?|switch_g_job_postfini failed"
)
_FROM_SLURMD = re.compile(rf"{_AFTER_A_JOB.pattern}|SlurmdSpoolDir is full")
# From 23.02.7 an invalid registration replaces any reason too.
_LACK = (
    r"(gres/\S+ count (reported lower than configured|too low|changed and jobs are using them) \(\d+ (<|!=) \d+\)"
    r"|Low (socket\*core\*thread count|CPUs|TmpDisk|RealMemory( \(reported:\d+ < [\d.]+% of configured:\d+\))?)"
    r"|Could not unpack gres data|CoreSpec differ)"
)
_INVALID = re.compile(rf"{_LACK}(, {_LACK})*")


def gist(reason: str) -> str:
    """Without what slurmctld has added to it."""
    first, *added = reason.split(" : ")
    return first if all(part in ADDED for part in added) else reason


def is_slurms_drain(reason: str) -> bool:
    text = gist(reason)
    return text in _YIELDING or bool(_FROM_SLURMD.fullmatch(text) or _INVALID.fullmatch(text))


def follows_a_job(reason: str) -> bool:
    return bool(_AFTER_A_JOB.fullmatch(gist(reason)))


def is_automatic(reason: str) -> bool:
    return is_slurms_drain(reason) or gist(reason) in (*ADDED, *TOOLKIT_DOWNS)


def overwrites(reason: str) -> bool:
    """Whether it can have taken the place of another, on a node that nobody resumed in between."""
    return is_automatic(reason) and gist(reason) not in _YIELDING
