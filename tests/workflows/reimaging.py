"""A site's runbook with all that the kit offers: the backup, a command in the guest, and a restart."""

from dataclasses import dataclass
from typing import ClassVar

from temporalio import workflow

from fleetmend.workflows import kit


class Reimage(kit.VmRequest):
    runbook: ClassVar[str] = "reimage"

    word: str = ""
    file: str = "/dev/null"


@dataclass(frozen=True, kw_only=True)
class ReimagePlan(kit.Plan):
    place: kit.Place


@kit.once
async def erase_disks(lease: kit.Lease) -> None:
    """The test serves its own."""


@workflow.defn(name=Reimage.runbook)
class Reimaging(kit.Runbook[Reimage, ReimagePlan]):
    request_model = Reimage
    guest_commands: ClassVar = {"stamp": 'printf %s "$1" >>"$2"'}

    @workflow.run
    async def run(self, *raw):
        return await self.execute(raw)

    async def assess(self, request):
        # Names that a runbook's author may well choose.
        self.target, self.alerts, self.policy = request, None, None
        place = await kit.locate((await kit.inspect_vm(request.target)).vm)
        return ReimagePlan(
            summary="It would be reimaged.", steps=(), blockers=kit.backup_blockers(place.vm), place=place
        )

    async def carry_out(self, plan):
        place, vm = plan.place, plan.place.vm
        async with kit.out_of_service(place.machine, place.node, kit.Purpose.DISRUPT) as node:
            async with kit.LocalSsd(node, vm) as ssd:
                await kit.disrupt(
                    place,
                    node,
                    lambda lease: kit.call(erase_disks, lease, "Erase"),
                    action=f"Reimage {vm.name}.",
                    risk="Its disks are erased.",
                    backup=ssd,
                )
                await ssd.restore(vm)
            stamped = await kit.run_in_guest(place, "stamp", self.target.word, self.target.file)
            if not stamped.passed:
                raise kit.NeedsHuman("not_stamped", stamped.summary, "Make its folder.")
            rebooted = await kit.restart(node, vm, "its new image")
            await node.validate(vm, rebooted=rebooted, accelerators=vm.accelerators)
        return self.result(kit.Outcome.DONE, "reimaged", f"{vm.name} was reimaged.")
