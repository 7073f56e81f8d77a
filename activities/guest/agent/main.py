"""The agent's entry point: one request in, and one reply out, which is `progress`, `result` or `error`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from fleetmend.activities.guest.agent import sudo
from fleetmend.activities.guest.agent.check import run_check
from fleetmend.activities.guest.agent.failure import Failure, blame
from fleetmend.activities.guest.agent.jobs import COPIES, Jobs
from fleetmend.activities.guest.agent.spec import SET_ASIDE, Spec
from fleetmend.activities.guest.agent.work import Work

if TYPE_CHECKING:
    from fleetmend.activities.guest.agent.store import Store


def answer(request: dict[str, Any]) -> dict[str, Any]:
    if not request.get("may_sudo"):
        return _answer(request)
    if "order" in request:  # the kernel log, the driver's files and the GPUs are root's
        return {"result": {sudo.AS_ROOT: True}} if sudo.is_allowed() else _answer(request)
    reply = sudo.if_needed(partial(_answer, request), remember=request["operation"] != "examine")
    if sudo.AS_ROOT in reply.get("result", {}) and request["operation"] != "examine":
        # Root's jobs share no lock with the login's, which may still be writing to the same place.
        stopped = _answer({**request, "operation": "stop"})
        return stopped if "error" in stopped else reply
    return reply


def _answer(request: dict[str, Any]) -> dict[str, Any]:
    operation = request["operation"]
    try:
        with blame("state_unusable", "keep job state in the guest"):
            if operation == "validate":
                return _validate(request["command"], request["check_id"], request["timeout"])
            if "spec" not in request:
                return _on_the_gpus(request)
            if not request["spec"]:
                return {"result": {}}
            spec = Spec.parse(request["spec"])
            if operation == "examine":  # in this process, since a job leaves files behind
                return {"result": perform(request, spec, None)}
            jobs = jobs_for(operation, spec)
            if operation == "stop":
                jobs.stop_copying()
                return {"result": {}}
            return jobs.look(request, partial(perform, request, spec))
    except Failure as failure:
        return failure.reply()


def jobs_for(operation: str, spec: Spec) -> Jobs:
    """What only looks need not wait for a copy."""
    in_turn = operation in (*COPIES, "stop", "check_source", "restore", "delete")
    return Jobs(spec.location if in_turn else f"{operation} {spec.location}", spec.paths)


def perform(request: dict[str, Any], spec: Spec, work: Work | None) -> dict[str, object]:
    """Carry a request out to its end, in this process."""
    # Here, since most calls only look at a job, and compiling all this would double their cost.
    from fleetmend.activities.guest.agent import backup, bucket, catalog, directory, empty_dirs, restore, survey

    store = bucket.BucketStore(spec) if spec.in_bucket else directory.DirectoryStore(spec)
    may_sudo = bool(request.get("may_sudo"))
    if work is None or request["operation"] in ("examine", "survey"):
        how = {key: request[key] for key in ("write", "seconds")}
        return survey.survey(spec, store, may_sudo=may_sudo, **how)
    operations: dict[str, Callable[[], dict[str, object]]] = {
        "locate": lambda: survey.locate(spec),
        "copy_early": lambda: backup.copy_early(spec, store, work),
        "back_up": lambda: backup.back_up(spec, store, work),
        "check_source": lambda: backup.check_source(spec, store, work, request["manifest_sha256"]),
        "describe": lambda: backup.describe(spec, store, request["manifest_sha256"]),
        "restore": lambda: restore.restore(spec, store, work, request["manifest_sha256"], may_sudo=may_sudo),
        "list": lambda: catalog.list_backups(store, request["vm"], request["after"]),
        "delete": lambda: catalog.delete_backup(spec, store),
        "set_aside": lambda: empty_dirs.set_aside(f"{spec.paths[0]}/{SET_ASIDE}", request["places"]),
        "put_back": lambda: empty_dirs.put_back(f"{spec.paths[0]}/{SET_ASIDE}", request["places"]),
        "evidence": lambda: _save_evidence(spec, store, request["order"]),
        "clear": lambda: empty_dirs.clear(f"{spec.paths[0]}/{SET_ASIDE}"),
    }
    return operations[request["operation"]]()


def _save_evidence(spec: Spec, store: Store, order: dict[str, Any]) -> dict[str, object]:
    from fleetmend.activities.guest.agent.evidence import save_evidence

    return save_evidence(spec, store, order)


def _on_the_gpus(request: dict[str, Any]) -> dict[str, Any]:
    from fleetmend.activities.guest.agent import gpu_work, probe

    if request["operation"] == "nameplate":
        return {"result": probe.nameplate()}
    if request["operation"] == "probe":  # in this process, since a job leaves files behind
        return {"result": gpu_work.perform(request, None, in_container=False)}
    return gpu_work.jobs_of(request).look(request, partial(gpu_work.perform, request, in_container=False))


def _validate(command: str, check_id: str, timeout: float) -> dict[str, Any]:
    reply = Jobs(f"check {check_id}").once("validate", lambda _: run_check(command, timeout))
    return reply or {"result": {"passed": False, "summary": "interrupted by a restart or a kill before it ended"}}
