"""Which machines a roll is for, which of them goes next, and what it says of itself."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from fleetmend.contracts.durations import spoken
from fleetmend.contracts.machines import Machine
from fleetmend.contracts.results import Outcome, Question
from fleetmend.contracts.rolls import Ending, RollMember, RollRequest, RollWork
from fleetmend.contracts.targets import is_pattern, may_mean
from fleetmend.contracts.text import counted, inert, some

# These say nothing against going on with the others.
_LEFT_OUT = ("cancelled", "busy", "opted_out", "not_running", "under_repair", "already_running", "no_maintenance")
_EVICTED = "Whatever runs on each is drained first, as the pool's `drain` says."
_AT_RISK = {
    RollWork.REBOOT: f"Local SSD is kept, but whatever is not yet written to it is lost. {_EVICTED}",
    RollWork.MAINTENANCE: f"Local SSD is erased, after a backup unless `backup.policy` skips that. {_EVICTED}",
}


def matching(target: str, machines: Sequence[Machine]) -> list[Machine]:
    if is_pattern(target):
        return [vm for vm in machines if fnmatchcase(vm.name.lower(), target)]
    if exact := [vm for vm in machines if target == vm.path or (target == vm.name.lower() and vm.node_name)]:
        return exact
    # A VM's path may end in its id.
    head, _, last = target.rpartition("/")
    short = last.partition(".")[0]
    named = (vm for vm in machines if short in (vm.name.lower().partition(".")[0], vm.id))
    return [vm for vm in named if may_mean(f"{head}/{vm.name}".lstrip("/") if last == vm.id else target, vm.path)]


def member(vm: Machine) -> RollMember:
    left_out = "opted_out" if vm.opted_out else None if vm.running else "not_running"
    return RollMember(path=vm.path, identity=vm.identity, domain=vm.domain, left_out=left_out)


@dataclass
class RollProgress:
    request: RollRequest
    waiting: list[RollMember]
    working: list[RollMember] = field(default_factory=list)
    done: list[RollMember] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    """Reasons by path, as in `left_out`."""
    left_out: dict[str, str] = field(default_factory=dict)
    failed_before: int = 0
    """Those that still wait for a person do not stop the roll again."""
    is_proved: bool = False
    """Whether the work has succeeded on a machine since this run began."""

    def settles(self, machine: RollMember, earlier: Ending | None, held: Collection[str]) -> bool:
        """Whether it needs no run. `earlier` is from before a retry or a Reset."""
        if earlier is not None and earlier.outcome is Outcome.DONE:
            self.done.append(machine)
        elif earlier is not None and earlier.outcome is Outcome.NEEDS_HUMAN and machine.path in held:
            self.failed[machine.path] = earlier.reason
            self.failed_before += 1
        elif why := "held" if machine.path in held else machine.left_out:
            self.left_out[machine.path] = why
        else:
            return False
        return True

    def note(self, machine: RollMember, ending: Ending) -> None:
        if ending.outcome is Outcome.DONE or ending.reason == "stale_evidence":  # restarted since the roll began
            self.done.append(machine)
            self.is_proved |= ending.outcome is Outcome.DONE
        elif ending.outcome is not Outcome.NEEDS_HUMAN and ending.reason in _LEFT_OUT:
            self.left_out[machine.path] = ending.reason
        else:
            self.failed[machine.path] = ending.reason

    @property
    def has_given_up(self) -> bool:
        return len(self.failed) - self.failed_before >= self.request.max_failures

    def next_up(self) -> RollMember | None:
        """One alone until the work is proved, and never two of one failure domain."""
        if self.has_given_up or len(self.working) >= (self.request.at_once if self.is_proved else 1):
            return None
        busy = {machine.domain for machine in self.working if machine.domain}
        return next((machine for machine in self.waiting if machine.domain not in busy), None)

    @property
    def summary(self) -> str:
        total = sum(map(len, (self.waiting, self.working, self.done, self.failed, self.left_out)))
        groups = {
            "Now": [machine.name for machine in self.working],
            "To do": [machine.name for machine in self.waiting],
            "Failed": _with_reasons(self.failed),
            "Left out": _with_reasons(self.left_out),
        }
        said = [f"{label}: {some(names)}." for label, names in groups.items() if names]
        return " ".join([f"{self.request.work}: {len(self.done)} of {counted(total, 'machine')} done.", *said])

    @property
    def details(self) -> dict[str, object]:
        lists = {"done": self.done, "working": self.working, "waiting": self.waiting}
        names = {key: [machine.name for machine in machines] for key, machines in lists.items()}
        return names | {"failed": self.failed, "left_out": self.left_out}

    @property
    def action(self) -> str:
        request, names = self.request, some((machine.name for machine in self.waiting), 20)
        how = [
            request.reason and inert(request.reason, 300).rstrip("."),
            request.duration and f"for {spoken(request.duration)} each",
            request.level and f"at level {request.level}",
            "if idle" * request.if_idle,
        ]
        said = ", ".join(str(each) for each in how if each)
        return f"Run {request.work}{f' ({said})' if said else ''} on {counted(len(self.waiting), 'machine')}: {names}."

    @property
    def pace(self) -> str:
        return (
            f"Take one alone, and then up to {self.request.at_once} at once, one in each failure domain. Routine work "
            "may disrupt half of budget.disrupting, which by default is 1 machine at a time. "
            f"Start no more after {counted(self.request.max_failures, 'failure')}."
        )

    def question(self, pool: str) -> Question:
        which = f"{counted(len(self.waiting), 'machine')} of pool {pool}. One that is replaced or moved asks again."
        return Question(f"{self.action} {self.pace}", which, _AT_RISK.get(self.request.work, _EVICTED))


def _with_reasons(reasons: dict[str, str]) -> list[str]:
    return [f"{path.rpartition('/')[2]} ({reason})" for path, reason in reasons.items()]
