"""What a diagnosis finds, over the wire and in both layouts. The activities are called without Temporal."""

import pytest

from fleetmend.activities.providers.nico import survey_reading
from fleetmend.activities.providers.nico.activities import NicoActivities
from fleetmend.activities.providers.nico.client import NicoClients
from fleetmend.activities.providers.nico.survey import SurveyActivities
from fleetmend.config.settings import Config
from fleetmend.contracts.nico import NicoQuery
from tests.drill import eventually

DETACH = "Assigned/WaitingForNetworkReconfig"


async def diagnose(site, host=None, *, metrics=True):
    pool = site.pool_config()
    if not metrics:
        del pool["nico"]["metrics"]
    clients = NicoClients(Config.model_validate({"pools": {"site": pool}}))
    try:
        if host is None:
            return await SurveyActivities(clients).diagnose_nico_site("site")
        placed = await NicoActivities(clients).find_nico_host(NicoQuery(pool="site", target=host.id))
        return await SurveyActivities(clients).diagnose_nico_host(("site", placed))
    finally:
        await clients.close()
        assert site.writes() == []


def kinds(diagnosis):
    return [finding.kind for finding in diagnosis.findings]


async def only_finding(site, host):
    """A host's one finding, which the site's diagnosis must have too."""
    (finding,) = (await diagnose(site, host)).findings
    assert [(f.owner, f.machines) for f in (await diagnose(site)).findings if f.kind == finding.kind] == [
        (finding.owner, (host.id,))
    ]
    return finding


async def test_a_sound_site_has_no_findings(either_site):
    domain = either_site.add_domain(3)
    either_site.assign(domain.hosts[0])
    either_site.add_allocation(count=2)

    whole, one = await diagnose(either_site), await diagnose(either_site, domain.hosts[0])

    assert whole.findings == one.findings == ()
    assert whole.site.stages == {"assigned": 1, "ready": 2}
    assert (one.host.tenant, one.host.state, one.host.ib_partitions[0].pkey) == ("acme", "Assigned/Ready", "0x2a")
    assert one.host.nmx_endpoint == domain.endpoint
    assert [(a.hosts, a.used) for a in whole.capacity.allocations + one.capacity.allocations] == [(2, 1), (2, 1)]
    if either_site.layout == "newer":
        assert whole.gaps == one.gaps == ()
    else:
        assert [gap.partition(":")[0] for gap in whole.gaps][:2] == ["NVLink domain health", "NVLink partition health"]
        assert whole.summary.endswith("Nothing is wrong in what could be read.")


@pytest.mark.parametrize(
    ("dependency", "state", "kind", "owner"),
    [
        ("bmc", "Assigned/Ready", "bmc_error", "bmc"),
        ("dpu", DETACH, "dpu_network_config", "dpu"),
        ("dpu_services", DETACH, "dpu_extension_services", "dpu"),
        ("dpa", DETACH, "dpa_network_config", "dpa"),
        ("health", DETACH, "health_alert_blocks", "bmc"),
        ("ufm", DETACH, "ib_config_not_removed", "ufm"),
        ("scout", "Assigned/BootingWithDiscoveryImage", "host_not_booted", "scout"),
        ("wipe", "Failed/", "disk_wipe_failed", "scout"),
        ("attestation", "PendingBundle", "measurement_bundle_missing", "attestation"),
        ("sku", "SkuVerificationFailed", "sku_mismatch", "sku"),
        ("validation", "Failed/", "validation_failed", "validation"),
    ],
)
async def test_a_blocked_release_is_named_with_its_owner(either_site, dependency, state, kind, owner):
    host = either_site.add_host()
    instance = either_site.assign(host)
    either_site.block(dependency, host)
    either_site.release(instance)
    await eventually(lambda: state in host.state and (host.reason or host.above_sla or dependency == "sku"))

    async def names_it():
        found = [(await diagnose(either_site, target)).findings[:1] for target in (host, None)]
        return [(f.kind, f.owner, f.machines) for first in found for f in first] == [(kind, owner, (host.id,))] * 2

    await eventually(names_it)


async def test_a_wait_within_its_sla_is_shown_for_the_host_and_not_for_the_site(site):
    host, _ = site.add_hosts(2)
    host.set_state("Assigned/WaitingForDpusToUp", "Waiting for DPUs to come up.")

    one = await diagnose(site, host)

    assert (one.reason, kinds(one), one.host.stuck) == ("waiting", ["dpus_not_up"], False)
    assert kinds(await diagnose(site)) == []


async def test_a_release_that_is_late_for_no_known_reason_is_still_blocked(either_site):
    host = either_site.add_host()
    host.set_state(DETACH, "Waiting for the moon", above_sla=True)

    finding = await only_finding(either_site, host)

    assert (finding.kind, finding.owner) == ("release_blocked", "unknown")
    assert "Waiting for the moon" in finding.evidence


async def test_an_alert_that_would_refuse_a_release_is_named(site):
    host = site.add_host()
    site.assign(host)
    host.add_report("request-online-repair", "RequestOnlineRepair", ["PreventInstanceDeletion"])

    assert kinds(await diagnose(site, host)) == ["repair_requested", "release_blocked"]


async def test_a_dpu_wait_caused_by_the_tenants_config_does_not_blame_the_hardware(either_site):
    host = either_site.add_host()
    instance = either_site.assign(host, provisioning=True)
    await eventually(lambda: host.above_sla)

    finding = await only_finding(either_site, host)
    either_site.release(instance)

    assert "does not prove a DPU fault" in finding.fix
    assert "power-cycle" not in finding.fix
    assert finding.command == f"nico-admin-cli dpu network config --machine-id {host.dpu.id}"
    assert kinds(await diagnose(either_site, host)) == ["dpu_config_not_applied", "release_stuck_in_provisioning"]


@pytest.mark.parametrize("metrics", [True, False])
async def test_no_usable_gpu_hosts_says_where_they_all_went(either_site, metrics):
    used, held, failed = either_site.add_hosts(3)
    either_site.add_host(instance_type="other")
    either_site.assign(used)
    held.set_maintenance("ticket 12")
    failed.set_state("Failed/MachineValidation")
    allocation = either_site.add_allocation(count=3)

    diagnosis = await diagnose(either_site, metrics=metrics)

    found = {finding.kind: finding for finding in diagnosis.findings}
    assert found["no_usable_gpu_hosts"].owner == "capacity"
    for text in ("type gb200-tray", "1 in use", "1 alert Maintenance", "1 Failed/MachineValidation"):
        assert text in found["no_usable_gpu_hosts"].evidence
    assert found["allocation_unfillable"].command.endswith(f"--id {allocation.id}")
    counts = {"total": 16, "usable": 4, "in_use": 4, "source": "metrics" if metrics else "grpc"}
    assert dict(diagnosis.capacity.gpus) == counts
    assert dict((await diagnose(either_site, used, metrics=metrics)).capacity.gpus) == counts


async def test_a_tenant_above_its_allocation_is_named(site):
    for host in site.add_hosts(3)[:2]:
        site.assign(host)
    site.add_allocation(count=1)

    assert kinds(await diagnose(site)) == ["allocation_exceeded"]


async def test_a_question_about_one_host_does_not_read_a_large_site(site, monkeypatch):
    monkeypatch.setattr(survey_reading, "MOST_HOSTS_TO_RECOUNT", 2)

    diagnosis = await diagnose(site, site.add_hosts(3)[0], metrics=False)

    assert len(site.requests("FindMachinesByIds")) == 1
    assert diagnosis.capacity.gpus is None
    assert "nico.metrics" in diagnosis.gaps[0]


async def test_only_the_newest_validation_counts(either_site):
    host = either_site.add_host()
    host.add_validation({"DcgmFullShort": 226})

    finding = await only_finding(either_site, host)
    host.add_validation(context="OnDemand")
    later = await diagnose(either_site, host)

    assert (finding.kind, finding.owner) == ("validation_failed", "validation")
    assert "exited with 226" in finding.evidence
    assert (later.findings, later.host.validation.status, later.host.validation.context) == ((), "passed", "OnDemand")


@pytest.mark.parametrize(
    ("alert", "message", "kind"),
    [
        ("TenantReportedIssue", '{"summary": "CUDA error 802"}', "tenant_reported_issue"),
        ("SkuValidation", "Expected gpu count (8) does not match actual (7)", "sku_mismatch"),
        ("IbCleanupPending", "GUIDs: 946dae03002ac100", "ib_cleanup_pending"),
    ],
)
async def test_an_alert_on_a_ready_host_is_a_finding(either_site, alert, message, kind):
    host = either_site.add_host()
    host.add_report("someone", alert, ["PreventAllocations"], message)

    finding = await only_finding(either_site, host)

    assert finding.kind == kind
    assert message in finding.evidence


async def test_a_replace_report_does_not_hide_the_others(site):
    host = site.add_host()
    host.set_port(active=False)
    host.add_report("admin-cli", None, mode="Replace")

    assert kinds(await diagnose(site, host)) == ["ib_port_down", "health_masked"]


async def test_a_ninth_port_on_an_eight_port_host_is_not_a_cable(either_site):
    host, cabled = either_site.add_hosts(2, gpus=8, ib_ports=8)
    host.add_port(active=False)
    cabled.set_port(active=False)

    finding = await only_finding(either_site, host)

    assert (finding.kind, (await only_finding(either_site, cabled)).kind) == ("ib_extra_port", "ib_port_down")
    assert "9 ports for 8 GPUs" in finding.evidence


async def test_missing_unexpected_and_unseen_pkeys_are_worked_out(either_site):
    lacking, foreign, leftover, unseen = either_site.add_hosts(4)
    for host in (lacking, foreign):
        either_site.assign(host)
    lacking.remove_pkey(port=1)
    foreign.add_pkey("0x7f0", port=0)
    leftover.add_pkey("0x2a")
    unseen.pkeys_hidden = True

    found = [(await diagnose(either_site, host)).findings for host in either_site.hosts]

    assert [f.kind for (f,) in found] == ["pkey_missing", "pkey_unexpected", "pkey_unexpected", "pkeys_unknown"]
    assert found[0][0].evidence == f"Missing P_Keys: {lacking.ports[1].guid} lacks 0x2a."
    assert "0x7f0, of no partition that NICo knows" in found[1][0].evidence
    assert set((await diagnose(either_site)).findings[0].machines) == {foreign.id, leftover.id}


@pytest.mark.parametrize(
    ("reason", "kind"),
    [
        ("Failed ufm operation: release_pkey. Details: 500", "ufm_api_error"),
        ("Waiting for 2 instance(s) to release IB partition", "ib_partition_in_use"),
        ("Something else", "ib_partition_stuck"),
    ],
)
async def test_a_stuck_ib_partition_is_a_finding(either_site, reason, kind):
    partition = either_site.add_ib_partition(state="TERMINATING", reason=reason, above_sla=True)

    (finding,) = (await diagnose(either_site)).findings

    assert (finding.kind, finding.command) == (kind, f"nico-admin-cli ib-partition show {partition.id}")


@pytest.mark.parametrize("told_by", ["probe", "metrics", "ports"])
async def test_a_ufm_outage_is_one_finding(either_site, told_by):
    hosts = either_site.add_hosts(12)
    hosts[0].set_state(DETACH, "Waiting for IB config to be removed (Reason: Missing observation)", above_sla=True)
    either_site.add_ib_partition(reason="Failed ufm operation: connect. Details: timed out", error=True)
    either_site.block("ufm")
    if told_by != "probe":
        either_site.fail("UfmBrowse", "PERMISSION_DENIED", times=None)

    diagnosis = await diagnose(either_site, metrics=told_by == "metrics")

    (outage,) = [finding for finding in diagnosis.findings if finding.owner == "ufm"]
    assert (diagnosis.reason, outage.count, len(outage.machines)) == ("ufm_unreachable", 12, 5)
    assert outage.machines[0] == hosts[0].id
    if told_by != "ports":
        assert kinds(await diagnose(either_site, hosts[0], metrics=told_by == "metrics")) == ["ufm_unreachable"]


async def test_a_host_with_no_nvlink_info_is_named(either_site):
    host = either_site.add_domain(2).hosts[0]
    host.has_nvlink_info = False

    assert (await only_finding(either_site, host)).kind == "nvlink_info_missing"


async def test_nmx_is_asked_although_the_instance_says_synced(either_site):
    down, _ = either_site.add_domain(2), either_site.add_domain(2)
    either_site.assign(down.hosts[0])
    either_site.block("nmx", down)

    (finding,) = (await diagnose(either_site, down.hosts[0])).findings
    (of_site,) = (await diagnose(either_site)).findings

    assert (finding.kind, finding.owner) == (of_site.kind, of_site.owner) == ("nmx_connect_error", "nmx")
    assert set(of_site.machines) == {host.id for host in down.hosts}


async def test_gpus_left_in_a_tenants_partition_are_found(either_site):
    domain = either_site.add_domain(3)
    free, reassigned, _ = domain.hosts
    either_site.assign(reassigned, "next")
    stale = domain.add_partition([free], tenant="gone")

    assert (await only_finding(either_site, free)).kind == "gpus_in_tenant_partition"
    domain.move(reassigned, stale)
    assert kinds(await diagnose(either_site, reassigned)) == ["gpus_in_tenant_partition"]


async def test_an_instance_whose_gpus_are_in_no_partition_of_its_own_is_a_placement_failure(either_site):
    domain = either_site.add_domain(2)
    either_site.assign(domain.hosts[0])
    domain.add_partition(domain.hosts[:1])

    assert (await only_finding(either_site, domain.hosts[0])).kind == "nvlink_placement_failed"


async def test_an_unhealthy_partition_domain_and_logical_partition_are_findings(site):
    domain = site.add_domain(3)
    domain.add_partition(domain.hosts[:1], health=4)
    domain.add_partition(domain.hosts[1:2], health=3).park(domain.hosts[1])
    domain.add_report("monitor", "NmxControllerHealth", message="unhealthy")
    site.add_logical_partition(state="FAILED")

    assert {finding.kind: finding.count for finding in (await diagnose(site)).findings} == {
        "nvlink_domain_unhealthy": 3,
        "nvlink_partition_unhealthy": 1,
        "nvlink_gpus_parked": 1,
        "nvlink_logical_partition_failed": 1,
    }
    assert kinds(await diagnose(site, domain.hosts[2])) == ["nvlink_domain_unhealthy"]


@pytest.mark.parametrize(
    ("method", "gap"),
    [
        ("metrics", "metrics"),
        ("FindInstanceIds", "instances"),
        ("FindIBFabricIds", "UFM's state"),
        ("FindIBPartitionIds", "IB partitions"),
        ("FindNVLinkPartitionIds", "physical NVLink partitions"),
        ("FindNVLinkLogicalPartitionIds", "logical NVLink partitions"),
        ("ListNvlinkNmxcEndpoints", "NMX-C endpoints"),
        ("FindComputeAllocationIds", "allocations"),
        ("ListRackHealthReports", "rack health"),
    ],
)
async def test_a_part_that_cannot_be_read_is_a_gap_and_costs_no_other_finding(site, method, gap):
    used, failed, _ = site.add_domain(3).hosts
    site.assign(used)
    site.add_allocation(count=2)
    failed.set_state("Failed/NVMECleanFailed")
    site.fail(method, 503 if method == "metrics" else "INTERNAL", times=None)

    diagnosis = await diagnose(site)

    assert [text.partition(":")[0] for text in diagnosis.gaps] == [gap]
    assert kinds(diagnosis) == ["disk_wipe_failed"]
    assert diagnosis.capacity.gpus.in_use == 4


async def test_a_passing_fault_leaves_no_gap(site):
    site.add_host()
    site.fail("FindIBPartitionIds")

    assert (await diagnose(site)).gaps == ()


async def test_domains_that_there_is_no_time_for_are_a_gap(site, monkeypatch):
    monkeypatch.setattr(survey_reading, "SECONDS_FOR_DOMAINS", 0)
    site.add_domain(1)

    diagnosis = await diagnose(site)

    assert (diagnosis.findings, diagnosis.gaps) == ((), ("NVLink domains: Time ran out with 1 domain left to read.",))
