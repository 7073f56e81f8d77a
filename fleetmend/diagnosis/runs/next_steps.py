"""What a run that has ended tells its reader to do."""

from fleetmend.contracts.modes import Mode
from fleetmend.contracts.results import Phase

TAKEN_OVER = "A new run takes the node over"


def how_to_act(allowed: Mode, *, by_alert: bool) -> str:
    """After an observe run."""
    if by_alert:
        return "To act on such alerts, set `mode: approve` in the config, and in their pool or route if it is set."
    if allowed is not Mode.OBSERVE:
        return "To act, run this with `--mode approve`."
    return "The config allows only mode observe. To act, set `mode: approve` there and run this again."


def offering_retry(next_step: str, phase: Phase, retry: str) -> str:
    """For a run that needs a person. A step or an adapter says "run this again", not knowing how the run will end."""
    if "run this again" in next_step:
        return next_step.replace("run this again", f"run {retry}")
    if TAKEN_OVER in next_step:
        return next_step.replace(TAKEN_OVER, f"{retry} takes the run up again")
    return f"{next_step} Once it is mended, {retry} checks it again." if phase is Phase.VALIDATING else next_step
