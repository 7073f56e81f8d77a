from datetime import UTC, datetime, timedelta

import pytest

from fleetmend.contracts.nico import OUR_ALERT, HealthAlert, Host
from fleetmend.diagnosis.nico import wait_causes
from fleetmend.diagnosis.nico.waits import (
    ReleaseStage,
    alert_finding,
    is_stuck,
    reason_of,
    step_of,
    ufm_outage,
    waiting_for,
)

NOW = datetime(2026, 6, 1, 12, tzinfo=UTC)
PLATFORM = "Assigned/HostPlatformConfiguration { platform_config_state: PowerCycle { power_on: false } }"
DPUS = "Assigned/WaitingForDpusToUp"
BOOT = "Assigned/BootingWithDiscoveryImage {{ retry: RetryInfo {{ count: {} }} }}".format
DETACH = "Assigned/WaitingForNetworkReconfig"
ATTACH = "Assigned/WaitingForNetworkConfig"
MEASURE = "PostAssignedMeasuring/MeasuredBoot/WaitingForMeasurements"
BUNDLE = "PostAssignedMeasuring/MeasuredBoot/PendingBundle"
WIPE = "WaitingForCleanup/HostCleanup { boss_controller_id: None }"
BOM = 'BomValidating/{}(BomValidatingContext {{ machine_validation_context: Some("Cleanup") }})'.format
VALIDATE = 'MachineValidation { machine_validation: MachineValidating { context: "Cleanup" } }'
LAST = "HostInitializing/Discovered { skip_reboot_wait: false }"
DPU_WAIT = "Waiting for DPU agent(s) to apply network config and report healthy network"
HEALTH = "State will not be advanced due to health probe alert"
LATE = 'The object is in the state for longer than defined by the SLA. Handler outcome: Wait("{}")'.format
BLOCKS = ("PreventAllocations", "PreventHostStateChanges")
DEAD_DPU = HealthAlert(id="HeartbeatTimeout", target="forge-dpu-agent", classifications=BLOCKS)

REASONS = [
    ("Assigned/Ready", "Failed redfish operation: restart. Details: timed out", "bmc_error", "bmc"),
    (BOOT(0), "Waiting for fm100h1 force-restart verification - attempt 1/3", "bmc_wait", "bmc"),
    (PLATFORM, "waiting for fm100h1 to power OFF; current power state: On", "bmc_wait", "bmc"),
    (PLATFORM, "waiting for power-down grace period before powering on fm100h1", "bmc_wait", "bmc"),
    (PLATFORM, "Waiting for UEFI boot to complete on fm100h1", "bmc_wait", "bmc"),
    (PLATFORM, 'waiting for job "JID_1" to complete; current state: Running', "bmc_wait", "bmc"),
    (PLATFORM, "Waiting for DPUs to come up.", "dpus_not_up", "dpu"),
    (DPUS, "Waiting for DPUs to come up.", "dpus_not_up", "dpu"),
    (BOOT(0), "Will attempt next reboot at 2026-06-01 13:00:00 UTC", "host_not_booted", "scout"),
    (WIPE, "Has not come up after 95 minutes. Rebooting again, cycle: 1.", "host_not_booted", "scout"),
    (VALIDATE, "Waiting for host to power off.", "host_not_booted", "scout"),
    (
        BOOT(1),
        "Not trying to reboot fm100h1 since health override is set to prevent reboot.",
        "reboot_prevented",
        "operator",
    ),
    (
        BOOT(3),
        "Manual intervention required. Cannot make progress. Machine has not responded after 22 hours.",
        "host_unresponsive",
        "operator",
    ),
    (
        PLATFORM,
        "Manual intervention required. Cannot make progress. No boot option.",
        "manual_intervention",
        "operator",
    ),
    (DETACH, DPU_WAIT, "dpu_network_config", "dpu"),
    (DETACH, "Waiting for extension services to be terminated on all DPUs.", "dpu_extension_services", "dpu"),
    (DETACH, "Waiting for extension services to be terminated on all required DPUs.", "dpu_extension_services", "dpu"),
    (DETACH, DPU_WAIT.replace("DPU", "DPA"), "dpa_network_config", "dpa"),
    (DETACH, HEALTH, "health_alert_blocks", "unknown"),
    (DETACH, "Waiting for IB config to be removed (Reason: Missing observation: 1)", "ib_config_not_removed", "ufm"),
    (MEASURE, "Waiting for machine to send measurement report", "measurements_missing", "scout"),
    (
        BUNDLE,
        "Waiting for matching measurement bundle for machine profile",
        "measurement_bundle_missing",
        "attestation",
    ),
    (BOM("UpdatingInventory"), "Failed to reboot host: timed out", "bmc_error", "bmc"),
    (BOM("SkuMissing"), "Assigned SKU does not exist. Create the SKU", "sku_missing", "sku"),
    (
        LAST,
        "Waiting for scout to call RebootCompleted grpc. Will attempt next reboot at 13:00",
        "host_not_booted",
        "scout",
    ),
    (
        LAST,
        "Waiting for scout to call RebootCompleted grpc. Not trying to reboot fm100h1",
        "reboot_prevented",
        "operator",
    ),
    (
        ATTACH,
        "Waiting for DPU agents to apply initial network config for DPUs: fm100d1",
        "dpu_config_not_applied",
        "dpu",
    ),
    (ATTACH, "Waiting for DPU agent to apply most recent network config for DPUs: 1", "dpu_config_not_applied", "dpu"),
    (ATTACH, DPU_WAIT, "dpu_config_not_applied", "dpu"),
    (ATTACH, DPU_WAIT.replace("DPU", "DPA"), "dpa_network_config", "dpa"),
    (ATTACH, 'Waiting for IB config to be applied: Configuration mismatch: ["1"]', "ib_config_not_applied", "ufm"),
    (ATTACH, "Waiting for NvLink config to be applied: No matching NvLink status", "nvlink_placement_failed", "nmx"),
    (
        "Assigned/WaitingForNetworkSegmentToBeReady",
        "Waiting for all segments to come in ready state.",
        "network_segment_not_ready",
        "operator",
    ),
]


def host(state="Ready", reason="", **fields):
    return Host(
        **{"id": "fm100h1", "state": state, "state_version": "V1", "wait_reason": reason, "alerts": ()} | fields
    )


@pytest.mark.parametrize(("state", "reason", "kind", "owner"), REASONS)
def test_each_wait_reason_names_its_owner_however_nico_wraps_it(state, reason, kind, owner):
    for text in (reason, LATE(reason), LATE(reason).lower()):
        finding = waiting_for(host(state, text))

        assert (finding.kind, finding.owner) == (kind, owner)
        assert reason.lower() in finding.evidence.lower()
        assert "sla" not in finding.evidence.lower()


def test_no_row_of_the_table_of_reasons_goes_untested():
    assert [text for text in wait_causes.BY_REASON if not any(text in row[1].lower() for row in REASONS)] == []


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (LATE('a ("b")\nc'), 'a ("b")\nc'),
        (LATE("cut short…")[:-2], "cut short…"),
        (LATE("").replace('Wait("")', "DoNothing"), ""),
    ],
)
def test_the_wrapper_comes_off_whatever_is_inside(text, reason):
    assert reason_of(host(DETACH, text)) == reason


@pytest.mark.parametrize(
    ("state", "kind", "owner"),
    [
        ("Failed/NVMECleanFailed", "disk_wipe_failed", "scout"),
        ("Failed/MachineValidation", "validation_failed", "validation"),
        ("Failed/Discovery", "discovery_failed", "scout"),
        ("Failed/BiosSetupFailed", "bios_setup_failed", "bmc"),
        ("Failed/MeasurementsRevoked", "attestation_failed", "attestation"),
        ("Failed/SpdmAttestationFailed", "attestation_failed", "attestation"),
        ("Failed/DpfProvisioning discovery timed out", "dpu_provisioning_failed", "dpu"),
        ("Failed/SomethingNew", "host_failed", "unknown"),
        (
            'Assigned/Failed { details: FailureDetails { cause: BiosSetupFailed { err: "x" } } }',
            "bios_setup_failed",
            "bmc",
        ),
        (BOM("SkuVerificationFailed"), "sku_mismatch", "sku"),
        (BOM("WaitingForSkuAssignment"), "sku_missing", "sku"),
        (BOM("SkuMissing"), "sku_missing", "sku"),
        (BUNDLE, "measurement_bundle_missing", "attestation"),
        ("ForceDeletion", "force_deletion", "operator"),
    ],
)
def test_a_side_exit_is_stuck_at_once_and_named_by_its_state(state, kind, owner):
    finding = waiting_for(host(state))

    assert (finding.kind, finding.owner) == (kind, owner)
    assert is_stuck(host(state, entered_at=NOW), NOW)


@pytest.mark.parametrize(
    ("state", "stage", "minutes", "owner"),
    [
        ("StartAssignmentCycle", ReleaseStage.PROVISIONING, 1, "unknown"),
        ("Assigned/WaitingForDpaToBeReady", ReleaseStage.PROVISIONING, 30, "dpa"),
        (ATTACH, ReleaseStage.PROVISIONING, 30, "unknown"),
        ("Assigned/WaitingForRebootToReady", ReleaseStage.PROVISIONING, 30, "bmc"),
        (PLATFORM, ReleaseStage.RELEASING, 90, "bmc"),
        (DPUS, ReleaseStage.RELEASING, 30, "dpu"),
        (BOOT(1), ReleaseStage.RELEASING, 99, "scout"),
        (BOOT(2), ReleaseStage.RELEASING, 0, "scout"),
        ("Assigned/SwitchToAdminNetwork", ReleaseStage.RELEASING, 30, "operator"),
        (DETACH, ReleaseStage.RELEASING, 30, "unknown"),
        (MEASURE, ReleaseStage.CLEANING, 30, "scout"),
        ("PostAssignedMeasuring/SpdmAttestation/TriggerMeasurements", ReleaseStage.CLEANING, 0.5, "attestation"),
        ("PostAssignedMeasuring/SpdmAttestation/PollResult", ReleaseStage.CLEANING, 10, "attestation"),
        ("WaitingForCleanup/Init", ReleaseStage.CLEANING, 30, "bmc"),
        ("WaitingForCleanup/SecureEraseBoss { job: 1 }", ReleaseStage.CLEANING, 30, "bmc"),
        (WIPE, ReleaseStage.CLEANING, 30, "scout"),
        ("WaitingForCleanup/CreateBossVolume { job: 1 }", ReleaseStage.CLEANING, 30, "bmc"),
        (BOM("UpdatingInventory"), ReleaseStage.CLEANING, 5, "scout"),
        (BOM("VerifyingSku"), ReleaseStage.CLEANING, 5, "sku"),
        (VALIDATE, ReleaseStage.CLEANING, 30, "scout"),
        (LAST, ReleaseStage.CLEANING, 30, "scout"),
    ],
)
def test_each_step_has_its_stage_its_sla_and_an_owner_when_nico_gives_no_reason(state, stage, minutes, owner):
    step = step_of(state)

    assert (step.stage, step.sla, step.wipes) == (stage, timedelta(minutes=minutes), state.startswith("WaitingForCl"))
    assert waiting_for(host(state)).owner == owner


def test_retries_and_inner_steps_keep_their_steps_name():
    assert step_of(BOOT(0)).name == step_of(BOOT(5)).name
    assert step_of(WIPE).name == step_of("WaitingForCleanup/Init").name


@pytest.mark.parametrize("state", ["Ready", "Assigned/Ready"])
def test_a_host_at_rest_waits_for_nothing_however_long(state):
    assert waiting_for(host(state)) is None
    assert not is_stuck(host(state, entered_at=NOW - timedelta(days=90)), NOW)


@pytest.mark.parametrize(
    ("state", "reason", "kind"),
    [("ReadyForRepair", "", "unknown_state"), ("", "", "unknown_state"), (DPUS, "Out of {cheese}", "unknown_wait")],
)
def test_an_unknown_state_or_text_is_shown_as_it_is_and_blames_nobody(state, reason, kind):
    finding = waiting_for(host(state, reason))

    assert (finding.kind, finding.owner) == (kind, "unknown")
    assert state in finding.evidence
    assert reason in finding.evidence


def test_maintenance_does_not_hide_a_stuck_host_but_a_longer_sla_of_the_site_holds():
    since = NOW - timedelta(minutes=31)

    assert is_stuck(host(DETACH, entered_at=since, maintenance="ticket"), NOW)
    assert not is_stuck(host(DETACH, entered_at=since), NOW - timedelta(minutes=2))
    assert not is_stuck(host(DETACH, entered_at=since, sla=timedelta(hours=1)), NOW)


@pytest.mark.parametrize("reason", [DPU_WAIT, HEALTH])
def test_a_lost_heartbeat_proves_a_dpu_fault(reason):
    alerts = (HealthAlert(id="BgpPeeringTor", classifications=BLOCKS), DEAD_DPU)

    assert waiting_for(host(DETACH, reason, alerts=alerts)).kind == "dpu_network_config"
    assert waiting_for(host(ATTACH, reason, alerts=alerts)).kind == "dpu_heartbeat_lost"


def test_a_health_block_belongs_to_the_owner_of_the_alert_that_blocks():
    alerts = (HealthAlert(id="IbPortDown"), HealthAlert(id="BmcSensor", message="PSU0", classifications=BLOCKS))

    finding = waiting_for(host(DETACH, HEALTH, alerts=alerts))

    assert (finding.kind, finding.owner) == ("health_alert_blocks", "bmc")
    assert "PSU0" in finding.evidence


@pytest.mark.parametrize(
    ("alert", "target", "kind", "owner"),
    [
        ("IbPortDown", "", "ib_port_down", "ufm"),
        ("IbCleanupPending", "", "ib_cleanup_pending", "ufm"),
        ("FailedValidationTest", "DcgmFullShort", "validation_failed", "validation"),
        ("FailedValidationTestCompletion", "", "validation_failed", "validation"),
        ("SkuValidation", "", "sku_mismatch", "sku"),
        ("HeartbeatTimeout", "forge-dpu-agent", "dpu_heartbeat_lost", "dpu"),
        ("HeartbeatTimeout", "scout", "scout_heartbeat_lost", "scout"),
        ("HeartbeatTimeout", "something-else", "unknown_alert", "unknown"),
        ("Maintenance", "", "maintenance", "operator"),
        ("TenantReportedIssue", "", "tenant_reported_issue", "tenant"),
        ("RequestRepair", "", "repair_requested", "operator"),
        ("OnLineRepair", "", "repair_requested", "operator"),
        ("BgpPeeringTor", "p0", "dpu_unhealthy", "dpu"),
        ("BmcExplorationFailure", "", "bmc_unreachable", "bmc"),
        (OUR_ALERT, "", "held_by_fleetmend", "operator"),
        ("Novel", "", "unknown_alert", "unknown"),
    ],
)
def test_each_alert_has_an_owner(alert, target, kind, owner):
    finding = alert_finding(host(), HealthAlert(id=alert, target=target, message="its text"))

    assert (finding.kind, finding.owner) == (kind, owner)
    assert alert in finding.evidence
    assert "its text" in finding.evidence


def test_what_nico_says_cannot_redraw_a_terminal_or_become_a_command():
    finding = waiting_for(host("Failed/MachineValidation\x1b[2J", id="x; touch y"))

    assert finding.evidence.isprintable()
    assert finding.command.endswith("--machine 'x; touch y'")
    assert "--machine 'x; touch y'" in finding.fix


def test_an_outage_names_each_fabric():
    finding = ufm_outage({"a": "timed out", "b": "answered 401"})

    assert (finding.kind, finding.owner) == ("ufm_unreachable", "ufm")
    assert "fabric a: timed out; fabric b: answered 401" in finding.evidence
