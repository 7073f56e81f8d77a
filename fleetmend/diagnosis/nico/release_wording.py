"""What is said of a release: what blocks it, and what a fix would do."""

from fleetmend.contracts.nico import Finding
from fleetmend.contracts.owners import Owner
from fleetmend.contracts.releases import Fix, Release, ReleaseLook, Standing
from fleetmend.contracts.results import Outcome, Question
from fleetmend.contracts.text import inert
from fleetmend.diagnosis.actions import Objection

_MOST_CHANGES = 200
NAMES = {Fix.RELEASE: "release", Fix.POWER_CYCLE: "power cycle", Fix.VALIDATION: "on-demand validation"}


def blocker_of(release: Release, look: ReleaseLook) -> Finding:
    return look.blocker or Finding(
        kind="no_reason_given",
        owner=Owner.UNKNOWN,
        evidence=f"NICo gives no reason for staying in {look.state}.",
        fix="Read the log of NICo's state controller.",
        command=f"nico-admin-cli managed-host show {release.machine}",
    )


def describe(release: Release, look: ReleaseLook) -> str:
    blocker = blocker_of(release, look)
    where = f"{release.machine} is Ready but not usable" if look.standing is not Standing.UNDER_WAY else None
    where = where or f"The release of {release.machine} is blocked (step: {look.step})"
    return f"{where}, and {blocker.owner} owns that: {inert(blocker.evidence, 600).rstrip('.')}."


def question_about(fix: Fix, release: Release, look: ReleaseLook) -> Question:
    machine = release.machine
    identity = f"{machine}, in state {look.state}"
    if fix is Fix.RELEASE:
        route = "" if release.by_rest else " It goes by gRPC, so a REST layer, if the site has one, is not told."
        action = f"Release instance {release.instance} of tenant {inert(release.tenant, 100)}. This cannot be undone."
        risk = f"The tenant's work is stopped, and all the host's disks are wiped with NO backup.{route} {look.remark}"
        return Question(action, identity, risk.strip(), always=True)
    # The version, so that one approval never covers the same trouble at another time.
    where = f"{machine} (state version {look.state_version})"
    why = f" It waits on {look.blocker.owner}: {inert(look.blocker.evidence, 400)}" if look.blocker else ""
    if fix is Fix.POWER_CYCLE:
        risk = "None of a tenant's: the instance is being released, and no wipe is under way."
        return Question(f"Power-cycle {where}, once.{why}", identity, risk, always=True)
    return Question(f"Run on-demand validation on {where}.{why}", identity, "The host reboots. It has no tenant.")


def describe_set_aside(machine: str, look: ReleaseLook) -> str:
    if look.quarantine is None:
        return f"{machine} is Ready and clean, but a person keeps it out."
    return f"{machine} is Ready and clean, and NICo keeps it for repair: {inert(look.quarantine.evidence, 600)}"


def describe_steps(release: Release, look: ReleaseLook) -> tuple[str, ...]:
    fix = Fix.RELEASE if look.standing is Standing.IN_USE else look.fix if look.stuck else None
    question = question_about(fix, release, look) if fix else None
    steps = [
        question
        and f"Ask {'' if question.always else '(unless the mode is auto) '}for approval of this: {question.action}",
        "Follow the release, and tell the owner of any step that is blocked.",
        "If the host is Ready with P_Keys or GPUs left in the tenant's partitions, hold it until they are gone.",
        "Finish once it is Ready, allocatable and seen to be clean.",
    ]
    return tuple(step for step in steps if step)


def why_following_ends(machine: str, look: ReleaseLook, changes: int) -> tuple[Outcome, Objection] | None:
    if look.standing is Standing.GONE:
        next_step = "A force-delete wipes no disk and cleans no fabric. Check its P_Keys in UFM and its GPUs in NMX-C."
        return Outcome.STOPPED, Objection("node_deleted", f"NICo no longer has the machine {machine}.", next_step)
    if look.standing is Standing.NEW_TENANT:
        summary = f"{machine} was given to {look.remark} before it was seen to be clean."
        next_step = f"`fleetmend run diagnose-nico {machine}` shows whether it has P_Keys that it should not."
        return Outcome.STOPPED, Objection("new_tenant", summary, next_step)
    if changes > _MOST_CHANGES:
        summary = f"{machine} has changed state {_MOST_CHANGES} times without finishing. It is now {look.state}."
        return Outcome.NEEDS_HUMAN, Objection("release_flapping", summary, f"`fleetmend run diagnose-nico {machine}`")
    return None
