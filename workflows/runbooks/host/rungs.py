"""The rungs below a host's repair: a GPU reset, a restart or a power cycle. Each is tried once, then probed."""

import contextlib
from datetime import datetime

from temporalio import workflow

from fleetmend.contracts.machines import Action, Machine
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.nodes import NodePhase
from fleetmend.contracts.probes import GpuResetReport, Probe
from fleetmend.contracts.results import GPU_RESET, POWER_CYCLED, RESTARTED, Phase
from fleetmend.contracts.symptoms import Symptom
from fleetmend.contracts.xids import Remedy
from fleetmend.diagnosis.gpus.faults import GpuFaults
from fleetmend.diagnosis.gpus.findings import Reading, listed
from fleetmend.diagnosis.gpus.ladder import describe_gpu_reset, gpus_to_reset, why_no_gpu_reset
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.kit import End, NeedsHuman, NothingToDo, OutOfServiceNode, Question, disrupt
from fleetmend.workflows.maintenance.disrupt import adopt
from fleetmend.workflows.maintenance.gpu_reset import GpuReset
from fleetmend.workflows.maintenance.restart import wait_for_restart
from fleetmend.workflows.runbooks.host import steps
from fleetmend.workflows.runbooks.host.plan import RepairPlan

Cure = tuple[str, str]
"""A result's reason and summary."""
_WORDS = {
    Action.RESET: (RESTARTED, "restart", "restarted"),
    Action.POWER_CYCLE: (POWER_CYCLED, "power cycle", "power-cycled"),
}


def weigh(faults: GpuFaults, node: OutOfServiceNode) -> None:
    """Holds what was told against what the first probe found."""
    run, checkup = current_run(), node.checkup
    is_silent = checkup.failure is not None and checkup.failure.reason == "guest_unreachable"
    is_ready = bool(node.marks.before.ready) if node.marks else None
    if not faults.is_probed:
        was_asked = checkup.latest is not None or checkup.failure is not None
        faults.take_probe(checkup.health, answers=not is_silent and (was_asked if is_ready is None else is_ready))
    if faults.judge().remedy is Remedy.IGNORE:
        raise NothingToDo(*faults.calls_for_nothing())
    doubt = faults.why_ask_first()
    if is_silent and is_ready and faults.has(Symptom.NO_ANSWER):
        doubt = doubt or "Its guest cannot be reached, but its node is Ready: the fault may be in how we reach it."
    run.gates.doubt = doubt or ""
    if doubt and doubt not in run.alerts.evidence:
        run.lower_mode(Mode.APPROVE)
        run.alerts.evidence.append(doubt)
        run.display.details["evidence"] = run.alerts.evidence


class _GpuResetFirst(GpuReset):
    """It asks the restart's question, and gives way to a graver fault as that does."""

    def __init__(self, restart: steps.RepairRequest, vm: Machine, probe: Probe, gpus: tuple[str, ...]) -> None:
        super().__init__(restart.node, vm, probe, gpus)
        self._restart, self.drain = restart, restart.drain

    async def question(self) -> Question:
        return await self._restart.question()

    async def ask(self, question: Question) -> None:
        await self._restart.ask(question)

    async def is_due(self) -> bool:
        self._restart.reconsider()
        return await super().is_due()


class LowerRungs:
    def __init__(self, plan: RepairPlan, node: OutOfServiceNode, faults: GpuFaults) -> None:
        self._run, self._plan, self._vm, self._node, self._faults = current_run(), plan, plan.place.vm, node, faults
        self._restart = self._request(None)
        self._fault = plan.reasons[0].description if plan.action is Action.POWER_CYCLE else None

    def _request(self, action: str | None) -> steps.RepairRequest:
        def is_outgrown() -> bool:
            is_open = self._plan.action is Action.RESET and not self._node.checkpoints.intents
            return is_open and self._faults.judge().remedy is not Remedy.RESTART

        plan, node = self._plan, self._node
        return steps.RepairRequest(
            plan,
            node,
            lambda: plan.reasons,
            is_outgrown=is_outgrown,
            probed=lambda: weigh(self._faults, node),
            action=action,
        )

    async def look(self) -> None:
        """Cordons and probes."""
        if self._run.policy.probes and not self._plan.under_way:
            with contextlib.suppress(End):  # `disrupt` meets the same again, and knows whether a call is under way
                await self._restart.cordon()

    async def reset_gpus(self) -> Cure | None:
        run, node, vm, faults = self._run, self._node, self._vm, self._faults
        probe, restarts = node.checkup.latest, faults.calling_for_a_restart()
        if not (self._restart.is_prepared and node.checkup.health and probe and run.policy.repair.gpu_reset):
            return None
        recently = run.evidence_at - run.policy.recurs_within
        if why_not := run.alerts.why_only_a_boot_will_do or why_no_gpu_reset(
            self._plan.seen, probe, restarts, recently
        ):
            run.display.notes.append(f"No GPU reset was tried: {why_not}.")
            return None
        # One approval covers both rungs.
        gpus = gpus_to_reset(probe, restarts)
        self._restart = self._request(describe_gpu_reset(vm.name, gpus, faults.judge().summary))
        reset = _GpuResetFirst(self._restart, vm, probe, gpus)
        report = await disrupt(reset)
        assert report is not None
        back_at = workflow.now()
        await node.hold.give_back_turn(acted=True)
        self._note(GPU_RESET, gpus=gpus or "all", services_stopped=report.stopped, failure=report.failure)
        before = node.checkup.latest = probe.model_copy(update={"xids": (*(probe.xids or ()), *report.xids)})
        if why_not := await self._why_not_cured(report):
            run.display.notes.append(f"A GPU reset did not cure it: {why_not.rstrip('.')}.")
            return None
        self._restart.reconsider()
        node.checkpoints.note(cured_lines=tuple(line.digest for line in before.xids or ()))
        return await self._validated(GPU_RESET, back_at, f"{vm.name} had a GPU reset", rebooted=False)

    async def _why_not_cured(self, report: GpuResetReport) -> str | None:
        if report.failure or report.not_restarted:
            return report.failure or f"{report.not_restarted[0]} did not start again"
        try:
            health = await self._probe_after("GPU reset", rebooted=False)
        except NeedsHuman as failure:
            return failure.summary
        if health is None or not self._faults.outlasts(health):
            return None
        self._faults.take_probe_after_a_gpu_reset(health)
        return listed(health.findings)

    async def restart(self) -> Cure:
        """Raises Outgrown if the fault calls for more, before the restart or after it."""
        plan, node, vm, faults = self._plan, self._node, self._vm, self._faults
        reason, rung, done = _WORDS[plan.action]
        node.checkpoints.note(vm=vm)
        if plan.under_way:
            await adopt(node)
            node.checkpoints.note_operation(plan.action, operation := plan.under_way.operation)
        else:
            if self._restart.drain is not None and faults.has(Symptom.NO_ANSWER):
                self._restart.drain.past_dead_kubelet = True  # the reset is what stops its pods
            operation = await self._restart.accepted(await disrupt(self._restart))
        sent_for, ended = faults.xids(), await wait_for_restart(node, vm, operation, repairs=True)
        node.checkpoints.note(restarted_for=sent_for)
        self._note(reason)
        rebooted = vm.actions[plan.action].proved_by_new_boot and not plan.resumed
        with steps.after(f"{vm.name} was {done}."):
            health = await self._probe_after(rung, rebooted=rebooted)
            if health is None and faults.has(Symptom.NO_ANSWER) and node.marks is None and not node.checkup.answered:
                raise NeedsHuman("no_answer", "Nothing shows that it answers now.", "Read its serial console.")
        if health is not None and faults.outlasts(health):
            self._run.display.notes.append(f"A {rung} did not cure it: {listed(health.findings)}.")
            faults.take_probe_after_a_restart(health)
            raise steps.Outgrown("outgrown", f"{vm.name} is not cured by a {rung}.")
        if plan.action is Action.POWER_CYCLE:
            faults.take_probe_after_a_restart(health)  # what called for it is history now
        return await self._validated(
            reason, ended.ended_at or workflow.now(), f"{vm.name} was {done}", rebooted=rebooted
        )

    async def _probe_after(self, rung: str, *, rebooted: bool) -> Reading | None:
        if not self._node.checkup.is_possible:
            return None
        self._node.show(NodePhase.REPAIRING)
        self._run.display.show(Phase.VALIDATING, f"Probing {self._vm.name} after its {rung}.")
        return await self._node.checkup.look_again(self._vm, rebooted=rebooted, settling=True)

    async def _validated(self, reason: str, back_at: datetime, done: str, *, rebooted: bool) -> Cure:
        node, faults = self._node, self._faults
        node.back_at, node.success = back_at, reason
        with steps.after(f"{done}."):
            await node.validate(self._vm, rebooted=rebooted, accelerators=self._plan.accelerators)
        node.checkpoints.note(finished=True)
        if (finding := faults.judge()).gravity > Remedy.RESTART.rank:
            too_late = "That came too late to stop its restart for a lesser fault."
            raise NeedsHuman(*faults.for_a_person(finding, too_late, "graver_fault"))
        return (
            reason,
            f"{done} for {self._fault or finding.summary}{', on the same host' * self._vm.can_be_handed_over}.",
        )

    def _note(self, rung: str, **facts: object) -> None:
        self._run.display.details.setdefault("rungs", []).append({"rung": rung, **facts})
