"""Whether DCGM's or NCCL's test has passed. A setting that fails is not bad hardware, and a skip is not a pass."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from fleetmend.contracts.acts import Checkpoint
from fleetmend.contracts.machines import Machine
from fleetmend.contracts.probes import NO_PROGRAM, DcgmTest, GpuTestOutput

_CONFIGURATION, _ISOLATE, _RESET = 5, 2, 6
# DCGM 3 has these as tests of their own, and before 3.3 gives no severity.
_SETTINGS = (
    "blacklist",
    "denylist",
    "nvml library",
    "cuda main library",
    "permissions and os blocks",
    "persistence mode",
    "environment variables",
    "graphics processes",
)
_REPAIR = "Have the hardware repaired: `fleetmend run report-faulty-host` asks for another host."
_HARDWARE_FROM_LEVEL = {"memory": 2, "pcie": 2, "diagnostic": 3}


class LoadVerdict(NamedTuple):
    failure: str | None
    """A reason code, unless it passed."""
    summary: str
    next_step: str = ""


def level_owed(trails: Sequence[Checkpoint], vm: Machine) -> int:
    """A test that this hardware has failed must pass before it goes back, whichever run gives it back."""
    here = (t for t in trails if t.tested and t.tested.id == vm.id and not vm.is_on_another_host_than(t.tested))
    return next((each.dcgm_owed or 0 for each in here), 0)


def judge_dcgm(output: GpuTestOutput, level: int) -> LoadVerdict:
    what = f"DCGM's level {level} test"
    if broken := [test for test in output.tests if _has_failed(test) and not _is_a_setting(test)]:
        return LoadVerdict("dcgm_failed", f"{what} failed: {_told(broken)}", _REPAIR)
    if output.error or not output.tests or output.status is None:
        return _did_not_run(what, "dcgmi", output)
    settings = [test for test in output.tests if _has_failed(test)]
    passed = {_name(test) for test in output.tests if test.statuses and set(test.statuses) <= {"Pass", "Warn"}}
    unproved = [name for name, first in _HARDWARE_FROM_LEVEL.items() if level >= first and name not in passed]
    setting = f"; a setting is wrong, which is no fault of the hardware: {_told(settings)}" if settings else ""
    if unproved or not passed or (output.status and not settings):
        skipped = f"it skipped {', '.join(unproved)}" if unproved else f"it ended with status {output.status}"
        fix = "Correct that setting, or whatever keeps DCGM from running its tests."
        return LoadVerdict("test_inconclusive", f"{what} proved nothing: {skipped}{setting}", fix)
    rest = [test.name for test in output.tests if _name(test) not in passed and test not in settings]
    warned = [test for test in output.tests if "Warn" in test.statuses]
    notes = [setting, f"; it warns: {_told(warned)}" * bool(warned), f"; not run: {', '.join(rest)}" * bool(rest)]
    return LoadVerdict(None, f"{what} passed{''.join(notes)}")


def judge_nccl(output: GpuTestOutput, least: float) -> LoadVerdict:
    what = "NCCL's all-reduce"
    if output.wrong:
        return LoadVerdict("nccl_failed", f"{what} got {output.wrong:,} values wrong", _REPAIR)
    if output.bandwidth is None or output.status != 0:
        return _did_not_run(what, "validation.nccl_program", output)
    reached = f"{what} reached {output.bandwidth:g} GB/s"
    if output.bandwidth < least:
        return LoadVerdict("nccl_failed", f"{reached}, where {least:g} is the least", "Have its NVLinks checked.")
    return LoadVerdict(None, reached)


def _did_not_run(what: str, program: str, output: GpuTestOutput) -> LoadVerdict:
    if output.status == NO_PROGRAM:
        return LoadVerdict("test_inconclusive", f"{what} did not run: {program} is not in the guest", "Install it.")
    ending = "it ran out of time" if output.status is None else f"it ended with status {output.status}"
    said = output.error or output.said
    return LoadVerdict(
        "test_inconclusive", f"{what} proved nothing: {ending}{f' ({said})' if said else ''}", "Run it there by hand."
    )


def _name(test: DcgmTest) -> str:
    return re.sub("^gpu ", "", test.name.lower())


def _has_failed(test: DcgmTest) -> bool:
    return "Fail" in test.statuses or any(warning.severity in (_ISOLATE, _RESET) for warning in test.warnings)


def _is_a_setting(test: DcgmTest) -> bool:
    return _name(test) in _SETTINGS or {warning.severity for warning in test.warnings} == {_CONFIGURATION}


def _told(tests: list[DcgmTest]) -> str:
    return "; ".join(f"{test.name} ({test.warnings[0].text})" if test.warnings else test.name for test in tests[:3])
