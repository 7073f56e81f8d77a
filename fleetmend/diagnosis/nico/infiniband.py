"""P_Keys, IB partitions and UFM. NICo only logs missing and unexpected keys, so they are worked out here."""

from collections.abc import Iterator, Mapping, Sequence

from fleetmend.contracts.diagnoses import IbPartition
from fleetmend.contracts.nico import Host, IbPort
from fleetmend.contracts.owners import Owner
from fleetmend.contracts.text import counted
from fleetmend.diagnosis.nico.alerts import IB_EXTRA_PORT, IB_PORT_DOWN, cause_of, ufm_outage
from fleetmend.diagnosis.nico.causes import SHOW_MACHINE, NicoCause, clipped
from fleetmend.diagnosis.nico.facts import Facts
from fleetmend.diagnosis.nico.grouping import Gravity, Lead
from fleetmend.diagnosis.nico.steps import ReleaseStage, step_of

_FEWEST_FOR_AN_OUTAGE = 3

_MISSING = NicoCause(
    "pkey_missing",
    Owner.UFM,
    "NICo binds the key within minutes. If it does not, look for failed changes in UFM and the IB monitor's log.",
    SHOW_MACHINE,
)
_UNEXPECTED = NicoCause(
    "pkey_unexpected",
    Owner.UFM,
    "The port can reach a partition that it should not. NICo unbinds keys in its own ranges; remove any other in UFM.",
    SHOW_MACHINE,
)
_UNSEEN = NicoCause(
    "pkeys_unknown", Owner.UFM, "Check that UFM lists those ports and all its partitions.", SHOW_MACHINE
)
_UFM_ERROR = NicoCause(
    "ufm_api_error", Owner.UFM, "Check UFM's log, and NICo's credentials for it.", "ib-partition show {partition}"
)
_STILL_USED = NicoCause(
    "ib_partition_in_use", Owner.TENANT, "It is deleted once its instances are released.", _UFM_ERROR.shown_by
)
_STUCK = NicoCause(
    "ib_partition_stuck",
    Owner.UFM,
    "Read the partition's state_reason, then its controller's log.",
    _UFM_ERROR.shown_by,
)


def pkey_leads(host: Host, facts: Facts) -> Iterator[Lead]:
    wanted, ports = _wanted(host, facts), host.ib_ports or ()
    known = set(facts.pkeys.values())
    missing, unexpected = [], []
    for port in ports:
        own = (wanted or {}).get(port.guid)
        if own and port.pkeys is not None and own not in port.pkeys:
            missing.append(f"{port.guid} lacks {own}")
        for key in port.pkeys or ():
            foreign = facts.ib_partitions is not None and key not in known
            if key != own and (foreign or wanted is not None):
                unexpected.append(f"{port.guid} has {key}{', of no partition that NICo knows' * foreign}")
    if missing:
        yield Lead(_MISSING.on(host, f"Missing P_Keys: {'; '.join(missing)}."))
    if unexpected:
        yield Lead(_UNEXPECTED.on(host, f"Unexpected P_Keys: {'; '.join(unexpected)}."))
    listed = {port.guid for port in ports}
    unseen = [port.guid for port in ports if port.active and port.pkeys is None]
    if unseen := unseen + [guid for guid in wanted or () if guid not in listed]:
        yield Lead(_UNSEEN.on(host, f"NICo cannot see the P_Keys of {', '.join(unseen)}."), Gravity.NOTE)


def _wanted(host: Host, facts: Facts) -> dict[str, str] | None:
    """The key that each port should hold. None while keys are changing, or if the records do not say."""
    stage, instance = step_of(host.state).stage, facts.instance_on(host)
    if stage in (ReleaseStage.READY, ReleaseStage.CLEANING) or host.state.lower().startswith("failed/"):
        return {}
    if stage is not ReleaseStage.ASSIGNED or instance is None:
        return None
    if not all(partition in facts.pkeys for partition in instance.ib_partitions.values()):
        return None
    return {guid: facts.pkeys[partition] for guid, partition in instance.ib_partitions.items()}


def partition_leads(partitions: Sequence[IbPartition]) -> Iterator[Lead]:
    for partition in partitions:
        if partition.troubled or partition.state == "FAILED":
            reason = partition.reason.lower()
            cause = _UFM_ERROR if "failed ufm operation" in reason else _STILL_USED if "instance" in reason else _STUCK
            evidence = f"IB partition {partition.name} ({partition.id}) is {partition.state}. {partition.reason}"
            yield Lead(cause.found(evidence, partition=partition.id))


def outages(facts: Facts) -> dict[str, str]:
    """By fabric. NICo's monitor can fail where our one probe passes, so its errors and what it cannot see count too."""
    if problems := {**facts.monitors.ufm_errors, **facts.ufm_problems}:
        return problems
    cabled = [host for host in facts.hosts if host.ib_ports]
    blind = not any(port.fabric for host in cabled for port in host.ib_ports or ())
    down = sum(any(cause_of(alert) is IB_PORT_DOWN for alert in host.alerts or ()) for host in cabled)
    return {"any": "it shows no port of any host"} if blind and down >= _FEWEST_FOR_AN_OUTAGE else {}


def blame_outage(leads: Sequence[Lead], facts: Facts) -> list[Lead]:
    """While UFM is away NICo calls every port down, so all that the outage explains becomes the outage."""
    if not (problems := outages(facts)):
        return list(leads)
    ports = {host.id: host.ib_ports or () for host in facts.hosts}
    kept: list[Lead] = []
    explained: list[Lead] = []
    for lead in leads:
        finding = lead.finding
        of_ufm = finding.owner is Owner.UFM or finding.kind == IB_EXTRA_PORT.kind
        elsewhere = any(_on_other_fabrics(ports[machine], problems) for machine in finding.machines)
        (explained if of_ufm and not elsewhere else kept).append(lead)
    explained.sort(key=lambda lead: lead.gravity)
    outage = ufm_outage(problems)
    machines = tuple(dict.fromkeys(machine for lead in explained for machine in lead.finding.machines))
    evidence = outage.evidence
    if explained:
        kinds = ", ".join(sorted({lead.finding.kind for lead in explained}))
        where = f" on {counted(len(machines), 'host')}" if machines else ""
        evidence += f" That accounts for {kinds}{where}. {clipped(explained[0].finding.evidence, 500)}"
    gravity = min([Gravity.FAULT, *(lead.gravity for lead in explained)])
    return [Lead(outage.model_copy(update={"evidence": evidence, "machines": machines}), gravity), *kept]


def _on_other_fabrics(ports: Sequence[IbPort], problems: Mapping[str, str]) -> bool:
    return bool(ports) and all(port.fabric and port.fabric not in problems for port in ports)
