"""Slurm. It cannot be asked whether a change would be allowed, so that is judged from who runs its commands."""

from collections.abc import Sequence

from fleetmend.activities.errors import AdapterError
from fleetmend.activities.schedulers.slurm.client import SlurmClient
from fleetmend.activities.schedulers.slurm.site import Site, read_site, spared_nodes
from fleetmend.contracts.text import counted
from fleetmend.workers.doctor.checks import Check, Checks, Status, failed, failure, ok, unchecked, warning
from fleetmend.workers.doctor.nodes import mapping
from fleetmend.workers.doctor.pool import Pool

_ACT = "slurm.act"
_POWER = "slurm.power"
_BECOME_ADMIN = (
    "Run as root, SlurmUser or a Slurm administrator. "
    "Or, except under our systemd unit, which forbids sudo, set slurm.prefix, like [sudo, -n, -u, slurm]."
)


async def controller(pool: Pool) -> Checks:
    assert pool.settings.slurm is not None
    try:
        nodes = await pool.nodes()
        for node in nodes[:1]:
            await pool.schedulers[pool.name].workloads(node.name)
    except AdapterError as error:
        yield failure("slurm", error)
        for name in ("slurm.nodes", _ACT):
            yield unchecked(name, "Slurm could not be read.")
        return
    yield ok("slurm", f"The controller has {counted(len(nodes), 'node')}.")
    names = {name for node in nodes for name in (node.vm, node.name.partition(".")[0])}
    fix = "Check that slurm.conf is this pool's cluster, and that a node's NodeHostName or name is its VM's name."
    yield await mapping("slurm.nodes", pool, lambda vm: vm.name in names, fix)

    client = SlurmClient(pool.settings.slurm, pool.timeout)
    site = await read_site(client)
    authority = await _authority(client, site)
    yield pool.for_acting(authority)
    if authority.status is not Status.OK and "jobs" in site["PrivateData"]:
        yield warning("slurm.jobs", "PrivateData may hide other users' jobs, which plans then miss.", _BECOME_ADMIN)
    if site["SuspendProgram"]:
        yield await _power(client, site, [node.name for node in nodes])


async def _power(client: SlurmClient, site: Site, nodes: Sequence[str]) -> Check:
    exposed = sorted(set(nodes) - await spared_nodes(client, site)) if site.powers_down_drained_nodes else []
    if not exposed:
        return ok(_POWER, "Power saving leaves drained nodes alone.")
    which = f"{counted(len(exposed), 'node')}, such as {exposed[0]}"
    if site.can_spare and not site.forgets_spared_nodes:
        return ok(_POWER, f"Power saving reaches {which}. A run keeps its node in SuspendExcNodes.")
    risk = f"Power saving can delete the VM of a drained node, and reaches {which}."
    risk += " So a repair suspends jobs until its backup is made, and other runs do not evict them from Local SSD."
    if "SuspendExcStates" not in site.settings:
        return warning(_POWER, risk, "Add this pool's nodes to SuspendExcNodes, or upgrade to Slurm 23.02 or later.")
    if site.can_spare:
        risk += " A run keeps its node in SuspendExcNodes, but each reconfigure drops it."
    return warning(_POWER, risk, "Set SuspendExcStates=DRAIN in slurm.conf; in Cluster Toolkit, in slurm_conf_tpl.")


async def _authority(client: SlurmClient, site: Site) -> Check:
    # Through the prefix, like Slurm's own commands.
    uid = await _output(client, "id", "-u")
    if not uid.isdecimal():
        fix = "See that slurm.prefix runs commands as root, SlurmUser or a Slurm administrator."
        return unchecked(_ACT, "`id` does not run under slurm.prefix, so it is not known who the commands run as.", fix)
    if uid == "0" or site["SlurmUser"].endswith(f"({uid})"):
        return ok(_ACT, f"Commands run as {'root' if uid == '0' else 'SlurmUser'}, who may drain and requeue.")
    user = await _output(client, "id", "-un") or f"UID {uid}"
    # Without slurmdbd, there are no other administrators.
    if "slurmdbd" in site["AccountingStorageType"]:
        level = await _output(client, "sacctmgr", "-nP", "show", "user", f"name={user}", "format=User,AdminLevel")
        if "|Administrator" in level:
            return ok(_ACT, f"Commands run as {user}, a Slurm administrator.")
        if not level:
            return unchecked(_ACT, f"sacctmgr does not say whether {user} is an administrator.", _BECOME_ADMIN)
    return failed(_ACT, f"Commands run as {user}, who may not drain a node.", _BECOME_ADMIN)


async def _output(client: SlurmClient, *command: str) -> str:
    """Empty if it fails."""
    try:
        return (await client.run(*command)).require().strip()
    except AdapterError:
        return ""
