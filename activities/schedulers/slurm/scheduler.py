"""Slurm as a `Scheduler`.

Slurm has no compare-and-set. Each write follows at once on the read that it is judged by, but a reason that
someone sets between the two is lost.
"""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from fleetmend.activities.errors import AdapterError, Permanent
from fleetmend.activities.schedulers.protocol import require_ours
from fleetmend.activities.schedulers.slurm.changes import next_note, to_give_back, to_hold, to_steer, to_stop_steering
from fleetmend.activities.schedulers.slurm.client import SlurmClient, unreadable
from fleetmend.activities.schedulers.slurm.jobs import (
    FORMAT,
    LEAVING,
    Job,
    as_suspensions,
    drain_state,
    forbids_eviction,
    idle_clock,
    parse_jobs,
    suspended_for,
)
from fleetmend.activities.schedulers.slurm.nodes import SlurmNode, is_one_node, parse_nodes
from fleetmend.activities.schedulers.slurm.notes import Note
from fleetmend.activities.schedulers.slurm.power import exposed
from fleetmend.activities.schedulers.slurm.site import Site, read_site, spared_nodes
from fleetmend.activities.schedulers.slurm.steering import Waiter, steering_weight
from fleetmend.config.slurm import SlurmSettings
from fleetmend.contracts.machines import Machine
from fleetmend.contracts.node_work import SharedJobs
from fleetmend.contracts.nodes import MOST_WORKLOADS, Claim, DrainOrder, DrainState, Mark, Node, NodePhase, Workloads
from fleetmend.contracts.text import some
from fleetmend.diagnosis.readiness import is_another_boot

_log = logging.getLogger(__name__)
_JOB_ID = re.compile(r"[1-9][0-9]{0,8}(?:[_+][0-9]{1,9})?")
_PLACEMENT = re.compile(r"([A-Z_]+)\|(\w[\w.,\[\]-]*)?\|")


class SlurmScheduler:
    def __init__(self, settings: SlurmSettings, timeout: float) -> None:
        self._client = SlurmClient(settings, timeout)
        self._opt_out_feature = settings.opt_out_feature

    async def find_node(self, vm: Machine) -> Node | None:
        if (found := await self._find(vm)) is None:
            return None
        node = self._describe(found)
        # It shows as idle under a job that is suspended, as for another of that job's nodes.
        if node.powers_down_when_idle and any(not job.leaving for job in await self._jobs(node.name)):
            return node.model_copy(update={"powers_down_when_idle": False})
        return node

    async def _find(self, vm: Machine) -> SlurmNode | None:
        namesake = await self._read(vm.name)
        if namesake and namesake.vm == vm.name:
            return namesake
        nodes = await self._read_all()
        found = [node for node in nodes if node.vm == vm.name]
        found = found or [node for node in nodes if node.name.partition(".")[0] == vm.name]
        if len(found) > 1:
            raise Permanent(
                "node_ambiguous",
                f"VM {vm.name} matches several Slurm nodes, such as {found[0].name} and {found[1].name}.",
                fix="Repair it by hand: fleetmend drains one node for each VM.",
            )
        return found[0] if found else None

    async def get_node(self, name: str) -> Node | None:
        node = await self._read(name)
        return self._describe(node) if node else None

    async def all_nodes(self) -> list[Node]:
        return [self._describe(node) for node in await self._read_all()]

    async def nodes_of(self, workload: str) -> list[str]:
        fix = "Take the id from `squeue`. For a job that has ended, list its VMs."
        unknown = Permanent("unknown_job", f"Slurm has no job {workload[:200]}.", fix=fix)
        if not _JOB_ID.fullmatch(workload):
            raise unknown
        reply = await self._client.run("squeue", "--all", "--noheader", f"--jobs={workload}", "--format=%T|%N|")
        if "Invalid job id" in reply.errors:
            raise unknown
        lists = []
        # An array or a heterogeneous job has a line for each part.
        for line in reply.require().split():
            if not (part := _PLACEMENT.fullmatch(line)):
                raise unreadable(f"squeue printed {line!r}")
            if part[2] and part[1] not in LEAVING:
                lists.append(part[2])
        if not lists:
            return []
        return sorted(set((await self._client.run("scontrol", "show", "hostnames", ",".join(lists))).require().split()))

    async def marked_nodes(self) -> list[Node]:
        return [self._describe(node) for node in await self._read_all() if node.mark and node.cordoned]

    async def sweep(self) -> None:
        await self.clear_leftovers()
        await self.renew()

    async def clear_leftovers(self) -> None:
        """A person's resume takes only our reason away, and not the rest of what we did to the node."""
        for node in await self._read_all():
            if node.mark and not node.cordoned:
                try:
                    await self._give_back(node.name, node.mark.hold_id, only_in_service=True)
                except AdapterError as error:
                    _log.warning("Node %s is in service, but still has our note: %s", node.name, error)

    async def renew(self) -> None:
        """Puts back what a reconfigure resets, also for a node that stays held after its run."""
        for node in await self._read_all():
            await self._keep_spared(node)
            if node.waiter and node.weight != steering_weight(node.weight):
                try:
                    if (now := await self._read(node.name)) and now.waiter:
                        await self._steer(now, now.waiter)
                except AdapterError as error:
                    _log.warning("New work is no longer steered away from node %s: %s", node.name, error)

    async def look_after(self, claim: Claim) -> Node | None:
        """Also puts a node that we hold back into SuspendExcNodes, which a reconfigure resets."""
        if (node := await self._read(claim.node)) is None:
            return None
        if _note_of(claim.hold_id, node):
            await self._keep_spared(node)
        return self._describe(node)

    async def steer_away(self, claim: Claim) -> None:
        if node := await self._read(claim.node):
            await self._steer(node, Waiter(claim.hold_id, claim.run_id))

    async def stop_steering(self, claim: Claim) -> None:
        for _ in range(2):  # the second look finds what a cordon at the same moment has lost
            if not ((node := await self._read(claim.node)) and (changes := to_stop_steering(node, claim.hold_id))):
                return
            await self._update(node.name, *changes)

    async def waiters(self, pool: str) -> list[Claim]:
        return [
            Claim(pool=pool, node=node.name, uid=node.name, hold_id=node.waiter.hold_id, run_id=node.waiter.run_id)
            for node in await self._read_all()
            if node.waiter
        ]

    async def _steer(self, node: SlurmNode, waiter: Waiter) -> None:
        # Any update of a node in service would clear its reason.
        if node.cordoned or node.reason or self._opt_out_feature in node.features:
            return
        if (weight := steering_weight(node.weight)) is None:
            raise Permanent(
                "weight_too_high",
                f"Node {node.name} has Weight={node.weight}, which is too high to add to.",
                fix="Drain it yourself if it must take no more jobs.",
            )
        if changes := to_steer(node, waiter, weight):
            await self._update(node.name, *changes)

    async def workloads(self, name: str, *, with_holds: bool = False) -> Workloads:
        if (node := await self._read(name)) is None:
            return Workloads()
        jobs = await self._jobs(name)
        to_suspend = [job for job in jobs if node.ends_with_its_jobs and not job.leaving]
        return Workloads(
            total=len(jobs),
            listed=tuple(job.as_workload() for job in jobs[:MOST_WORKLOADS]),
            to_suspend=as_suspensions(to_suspend),
            suspended=as_suspensions(await self._suspended_by_us(jobs)),
            caveat="" if to_suspend else await self._power_saving_risk(node, jobs),
        )

    async def cordon(self, claim: Claim, phase: NodePhase) -> Node:
        node = await self._hold(claim, phase, afresh=True)
        may_suspend = {"suspends_jobs": True} if await exposed(self._client, [node]) else {}
        return self._describe(node).model_copy(update=may_suspend)

    async def set_phase(self, claim: Claim, phase: NodePhase) -> Node:
        return self._describe(await self._hold(claim, phase))

    async def drain(self, order: DrainOrder, *, has_local_ssd: bool = False, backs_up: bool = False) -> DrainState:
        """Never starts the idle clock of power saving on a Local SSD that has no backup."""
        # The node is checked again after squeue, which can be slow on a large cluster.
        node = await self._read_ours(order.claim)
        jobs = await self._jobs(order.claim.node)
        at_risk = await self._unsaved(node, jobs) if order.evict and has_local_ssd else []
        node = await self._read_ours(order.claim)
        staying = [job for job in jobs if not job.leaving and job not in suspended_for([node], jobs)]
        refusal = ""
        if order.evict and staying and not any(forbids_eviction(job, order) for job in staying):
            if at_risk and not (backs_up or node.ends_with_its_jobs):
                obstacle = idle_clock(some(at_risk), (await read_site(self._client)).power_saving_fix)
                return DrainState(remaining=len(staying), obstacles=(obstacle,))
            keeps_jobs = node.ends_with_its_jobs or at_risk
            refusal = await (self._suspend(order.claim, staying) if keeps_jobs else self._evict(staying))
            jobs = await self._jobs(node.name)
            node = await self._read_ours(order.claim)
        if not jobs and node.note:
            # Its idle time counts from now, and the wait may have outlasted its place in SuspendExcNodes.
            node = await self._hold(order.claim, node.note.mark.phase)
        return drain_state(node, jobs, order, refusal=refusal)

    async def declare_ready(self, claim: Claim) -> SharedJobs:
        """Tells the runs on its jobs' other nodes. The last to do so requeues the jobs, unless VMs end with them."""
        node = await self._hold(claim, NodePhase.DRAINING, ready=True)
        jobs = suspended_for([node], await self._jobs(node.name))
        others = await self._others_at_risk(node, jobs)
        if jobs and not any(each.is_behind or each.ends_with_its_jobs for each in (node, *others)):
            await self._evict(jobs)
        return await self.shared_jobs(claim)

    async def shared_jobs(self, claim: Claim) -> SharedJobs:
        jobs = suspended_for([node := await self._read_ours(claim)], await self._jobs(claim.node))
        behind = tuple(other.name for other in await self._others_at_risk(node, jobs) if other.is_behind)
        return SharedJobs(suspended=as_suspensions(jobs), behind=behind)

    async def _unsaved(self, node: SlurmNode, jobs: Sequence[Job]) -> list[str]:
        """The nodes that the end of these jobs would leave to power saving too early."""
        if not (jobs := [job for job in jobs if not job.leaving]):
            return []
        nodes = [*await exposed(self._client, [node]), *await self._others_at_risk(node, jobs)]
        return [each.name for each in nodes if each.is_behind]

    async def _others_at_risk(self, node: SlurmNode, jobs: Sequence[Job]) -> list[SlurmNode]:
        """The jobs' other nodes that we hold, and whose VMs only the jobs keep."""
        shared = sorted({job.whole_id for job in jobs if job.nodes != "1" or job.id != job.whole_id})
        if not shared or not (await read_site(self._client))["SuspendProgram"]:
            return []
        names: set[str] = set()
        for job in shared:
            try:
                names.update(await self.nodes_of(job))
            except Permanent as error:
                if error.reason != "unknown_job":
                    raise
        names.discard(node.name)
        held = [other for other in await self._read_all() if other.name in names and other.cordoned and other.note]
        timed = await exposed(self._client, held)
        return [other for other in held if other.ends_with_its_jobs or other in timed]

    async def uncordon(self, claim: Claim) -> Node | None:
        if (node := await self._give_back(claim.node, claim.hold_id)) is None:
            return None
        left = self._describe(node)
        if left.cordoned and not (left.mark or left.foreign_cordon):
            return left.model_copy(update={"foreign_cordon": f'Slurm\'s own drain with the reason "{node.reason}"'})
        return left

    async def _give_back(self, name: str, hold_id: str, *, only_in_service: bool = False) -> SlurmNode | None:
        def note_on(node: SlurmNode) -> Note | None:
            return None if only_in_service and node.cordoned else _note_of(hold_id, node)

        node = await self._read(name)
        # The note goes last, so that a retry finds whatever is left to undo.
        if node and (note := note_on(node)) and (note.spared or note.suspended):
            _giving_back(node, note)  # a node that has to stay held keeps all of it
            await self._undo(node, note)
            node = await self._read(name)
        if node and (note := note_on(node)):
            await self._update(name, *_giving_back(node, note))
            noted, node = node, await self._read(name)
            if node and not node.note:
                # While our note stood, another node's run may have left a job to us, or a watch have spared the node.
                await self._undo(noted, note)
        return node

    async def _hold(
        self,
        claim: Claim,
        phase: NodePhase,
        *,
        afresh: bool = False,
        suspending: Sequence[str] = (),
        ready: bool = False,
    ) -> SlurmNode:
        """Brings the node's drain, our note and SuspendExcNodes up to date."""
        site = await read_site(self._client)
        spare = await self._needs_sparing(site, claim.node)
        node = await self._read(claim.node)
        mark = Mark(hold_id=claim.hold_id, run_id=claim.run_id, phase=phase, since=datetime.now(UTC))
        if afresh and node and not (node.mark and node.mark.hold_id == claim.hold_id):
            self._require_free(claim, node, mark)
            ours = node.foreign_cordon is None
        else:
            node = self._ours(claim, node)
            ours = node.under_our_drain
        if old := _note_of(claim.hold_id, node):
            mark = mark.model_copy(update={"since": old.mark.since})
        note = next_note(node, mark, ours=ours, spare=spare, pin=site.revives_down_nodes)
        if suspending:
            note = replace(note, suspended=tuple(sorted({*note.suspended, *suspending})), boot=node.boot_id)
        if ready:
            note = replace(note, ready=True)
        if changes := to_hold(node, note):
            await self._update(node.name, *changes)
        if spare:
            await self._spare(node.name)
        # Someone's reason may have followed ours already. The caller then sees it as a foreign cordon.
        return await self._read_ours(claim.model_copy(update={"unmarked": True})) if changes else node

    def _require_free(self, claim: Claim, node: SlurmNode, mark: Mark) -> None:
        # Judged as it would be once marked, which leaves the other grounds: its identity and an opt-out.
        require_ours(claim, self._describe(node).model_copy(update={"cordoned": True, "mark": mark}))
        if node.has_foreign_reason and not node.foreign_cordon:
            raise Permanent(
                "foreign_reason",
                f'Node {node.name} is in service, but a drain would replace its reason "{node.reason[:200]}".',
                fix="Drain the node yourself or have that reason cleared, then run this again.",
            )

    async def _suspend(self, claim: Claim, jobs: Sequence[Job]) -> str:
        """In place of a requeue, which would delete the VM. Slurm requeues them itself once the VM stops."""
        ids = sorted({job.whole_id for job in jobs if job.state == "RUNNING"})
        shared = [job.whole_id for job in await self._suspended_by_us(jobs)]
        if ids or shared:
            await self._hold(claim, NodePhase.DRAINING, suspending=[*ids, *shared])
        if not ids:
            return ""
        reply = await self._client.run("scontrol", "suspend", ",".join(ids))
        return "" if reply.ok else reply.complaint

    async def _suspended_by_us(self, jobs: Sequence[Job]) -> list[Job]:
        """For any node."""
        return suspended_for(await self._read_all(), jobs) if any(job.state == "SUSPENDED" for job in jobs) else []

    async def _suspended_only_for(self, node: SlurmNode) -> list[Job]:
        if not (jobs := suspended_for([node], await self._jobs(node.name))):
            return []
        held = [other for other in await self._read_all() if other.cordoned and other.name != node.name]
        return [job for job in jobs if job not in suspended_for(held, jobs)]

    async def _undo(self, node: SlurmNode, note: Note) -> None:
        if note.suspended and (jobs := await self._suspended_only_for(node)):
            if is_another_boot(note.boot, node.boot_id):
                complaint = await self._evict(jobs)  # their processes here are gone
            else:
                ids = ",".join(sorted({job.whole_id for job in jobs}))
                complaint = (await self._client.run("scontrol", "resume", ids)).complaint
            if left := await self._suspended_only_for(node):
                raise Permanent(
                    "scheduler_error",
                    f"Slurm leaves {left[0].name} suspended: {complaint}.",
                    fix=f"Run `scontrol resume {left[0].whole_id}` or cancel the job, and release the node again.",
                )
        if note.spared:
            await self._stop_sparing(node.name)

    async def _keep_spared(self, node: SlurmNode) -> None:
        if node.cordoned and node.note and node.note.spared:
            try:
                await self._spare_again(node.name)
            except AdapterError as error:
                _log.warning("Node %s may be missing from SuspendExcNodes: %s", node.name, error)

    async def _spare_again(self, name: str) -> None:
        if await self._needs_sparing(await read_site(self._client), name):
            await self._spare(name)
            # It may have been given back meanwhile.
            if not ((node := await self._read(name)) and node.note and node.note.spared):
                await self._stop_sparing(name)

    async def _needs_sparing(self, site: Site, name: str) -> bool:
        return site.powers_down_drained_nodes and site.can_spare and name not in await spared_nodes(self._client, site)

    async def _spare(self, name: str) -> None:
        (await self._client.run("scontrol", "update", f"SuspendExcNodes+={name}")).require()

    async def _stop_sparing(self, name: str) -> None:
        site = await read_site(self._client)
        if site.can_spare and name in await spared_nodes(self._client, site):
            (await self._client.run("scontrol", "update", f"SuspendExcNodes-={name}")).require()

    async def _power_saving_risk(self, node: SlurmNode, jobs: Sequence[Job]) -> str:
        if not await exposed(self._client, [node]):
            return ""
        return (await read_site(self._client)).power_saving_risk(node.name, has_jobs=bool(jobs))

    async def _evict(self, jobs: Sequence[Job]) -> str:
        """Returns Slurm's complaint, if any. A job may have just ended, so only the next look tells what happened."""
        cancel = sorted({job.whole_id for job in jobs if job.bare})
        requeue = sorted({job.whole_id for job in jobs}.difference(cancel))
        replies = []
        if requeue:
            # Without Incomplete, a job that has just finished would be run again.
            replies.append(await self._client.run("scontrol", "requeue", "Incomplete", ",".join(requeue)))
        if cancel:
            replies.append(await self._client.run("scancel", *cancel))
        return "; ".join(reply.complaint for reply in replies if not reply.ok)

    async def _update(self, name: str, *changes: str) -> None:
        (await self._client.run("scontrol", "update", f"NodeName={name}", *changes)).require()

    async def _jobs(self, name: str) -> list[Job]:
        reply = await self._client.run("squeue", "--all", "--noheader", f"--nodelist={name}", f"--Format={FORMAT}")
        return parse_jobs(reply.require())

    async def _read(self, name: str) -> SlurmNode | None:
        if not is_one_node(name):
            return None
        reply = await self._client.run("scontrol", "--all", "show", "node", name)
        if f"Node {name} not found" in (reply.output + reply.errors).splitlines():
            return None
        return next((node for node in parse_nodes(reply.require()) if node.name == name), None)

    async def _read_all(self) -> list[SlurmNode]:
        return parse_nodes((await self._client.run("scontrol", "--all", "show", "nodes")).require())

    async def _read_ours(self, claim: Claim) -> SlurmNode:
        return self._ours(claim, await self._read(claim.node))

    def _ours(self, claim: Claim, node: SlurmNode | None) -> SlurmNode:
        require_ours(claim, self._describe(node) if node else None)
        assert node is not None
        return node

    def _describe(self, node: SlurmNode) -> Node:
        return node.as_node(self._opt_out_feature)


def _note_of(hold_id: str, node: SlurmNode) -> Note | None:
    return node.note if node.note and node.note.mark.hold_id == hold_id else None


def _giving_back(node: SlurmNode, note: Note) -> list[str]:
    changes = to_give_back(node, note)
    if "INVALID_REG" in node.state and {"State=RESUME", "State=UNDRAIN"} & set(changes):
        raise Permanent(
            "node_invalid",
            f"Node {node.name} registered with less than slurm.conf gives it, so Slurm cannot resume it.",
            fix="Compare its GPUs, CPUs and memory with slurm.conf, restart slurmd, and release it again.",
        )
    return changes
