"""Whether what an alert says of its machine fits exactly one VM of the pool."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from fleetmend.config.redfish import RedfishSettings
from fleetmend.contracts.alerts import Disposition, Naming
from fleetmend.contracts.gce import Vm
from fleetmend.contracts.intake import Confirmed, Unconfirmed
from fleetmend.contracts.nodes import Node
from fleetmend.contracts.pingmesh_runs import SUPER_POD
from fleetmend.contracts.targets import VmName, server_path


def as_vm(name: str) -> VmName | None:
    """The VM that a label's value could be: a host name counts without its domain."""
    try:
        parsed = VmName.parse(name.rstrip("."))
    except ValueError:
        return None
    return VmName(name=parsed.name.partition(".")[0]) if "." in parsed.name else parsed


def node_names(name: str) -> list[str]:
    """What a scheduler could call it, the likelier first."""
    vm = as_vm(name)
    return list(dict.fromkeys([name, *([vm.name] if vm and vm.project is None and not vm.name.isdigit() else [])]))


def confirm_in_nico(pool: str, naming: Naming, known: Mapping[str, str]) -> Confirmed | Unconfirmed:
    """`known` gives the machine or domain for each id. An alert that names nothing is about the site."""
    names = list(naming.names.values())
    if unknown := [name for name in names if name not in known]:
        return Unconfirmed(
            fate=Disposition.UNKNOWN_TARGET, why=f"Pool {pool} has no machine, instance or domain {unknown[0]}."
        )
    if len({known[name] for name in names}) > 1:
        return Unconfirmed(fate=Disposition.CONFLICTING_LABELS, why=f"The labels could mean {' or '.join(names[:3])}.")
    return Confirmed(machine=known[names[0]] if names else "")


def confirm_in_super_pods(pool: str, naming: Naming, members: Mapping[str, Iterable[str]]) -> Confirmed | Unconfirmed:
    """With no failure domain, since the runbook tells a shared fault by the probes themselves."""
    nodes = {node: node for names in members.values() for node in names}
    known = nodes | {prefix + number: SUPER_POD + number for number in members for prefix in ("", SUPER_POD)}
    names = list(naming.names.values())
    # A host name counts without its domain, but an address is no SuperPoD's number.
    found = {meant for name in names if (meant := known.get(name) or nodes.get(name.partition(".")[0]))}
    if not found:
        return Unconfirmed(
            fate=Disposition.UNKNOWN_TARGET, why=f"Pool {pool} has no node or SuperPoD {' or '.join(names)}."
        )
    if len(found) > 1:
        return Unconfirmed(
            fate=Disposition.CONFLICTING_LABELS, why=f"The labels could mean {' or '.join(sorted(found)[:3])}."
        )
    return Confirmed(machine=found.pop(), in_pool=True)


def confirm_on_metal(pool: str, settings: RedfishSettings, naming: Naming) -> Confirmed | Unconfirmed:
    """By the config alone, so that a BMC which is down holds up no other machine's alert."""
    names = list(naming.names.values())
    found = sorted({machine for name in names for machine in settings.named(pool, name)})
    if not found or naming.project or naming.zone:
        return Unconfirmed(fate=Disposition.UNKNOWN_TARGET, why=f"Pool {pool} has no machine {' or '.join(names)}.")
    if len(found) > 1:
        return Unconfirmed(fate=Disposition.CONFLICTING_LABELS, why=f"The labels could mean {' or '.join(found[:3])}.")
    rack = settings.machines[found[0]].rack
    return Confirmed(machine=server_path(pool, found[0]), domain=rack and f"{pool}/{rack}")


class Inventory:
    def __init__(self, pool: str, vms: Iterable[Vm], nodes: Iterable[Node]) -> None:
        self._pool = pool
        self._vms: dict[str, dict[str, Vm]] = defaultdict(dict)
        for vm in vms:
            self._vms[vm.name][vm.path] = self._vms[vm.id][vm.path] = vm
        self._nodes = {node.name: node for node in nodes}
        self._domains = {node.vm: node.domain for node in self._nodes.values()}

    def confirm(self, naming: Naming) -> Confirmed | Unconfirmed:
        if naming.is_workload:
            return Confirmed(machine=naming.names["workload"], in_pool=True)
        meant = {
            label: [vm for vm in self._meant_by(name) if _is_in(vm, naming.project, naming.zone)]
            for label, name in naming.names.items()
        }
        found = {vm.path: vm for vms in meant.values() for vm in vms}
        # A host label may hold a pod's name, but an id that is gone means that the VM has been replaced.
        gone = [label for label, vms in meant.items() if not vms and naming.names[label].isdigit()]
        if not found or gone:
            names = " or ".join(dict.fromkeys(naming.names[label] for label in gone or meant))
            return Unconfirmed(fate=Disposition.UNKNOWN_TARGET, why=f"Pool {self._pool} has no VM or node {names}.")
        if len(found) > 1:
            return Unconfirmed(
                fate=Disposition.CONFLICTING_LABELS, why=f"The labels could mean {' or '.join(list(found)[:3])}."
            )
        (vm,) = found.values()
        domain = self._domains.get(vm.path) or vm.domain
        return Confirmed(
            machine=vm.path, domain=domain, host=vm.host, last_start=vm.last_start, in_sub_block=bool(vm.sub_block)
        )

    def _meant_by(self, name: str) -> list[Vm]:
        node = next((self._nodes[known] for known in node_names(name) if known in self._nodes), None)
        if node is not None and node.vm and not self._named(node.vm):
            return []  # its VM is not this pool's, and a namesake is not it
        return [*self._named(name), *(self._named(node.vm) if node and node.vm else ())]

    def _named(self, name: str) -> list[Vm]:
        wanted = as_vm(name)
        if wanted is None:
            return []
        return [vm for vm in self._vms.get(wanted.name, {}).values() if _is_in(vm, wanted.project, wanted.zone)]


def _is_in(vm: Vm, project: str | None, zone: str | None) -> bool:
    return project in (None, vm.project) and zone in (None, vm.zone)
