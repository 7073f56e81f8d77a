"""Where a machine's state lies in NICo's life cycle. States are partly debug output, so only their start is read."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from enum import StrEnum
from typing import TypeVar

from fleetmend.diagnosis.nico.causes import clipped

T = TypeVar("T")


class ReleaseStage(StrEnum):
    PROVISIONING = "provisioning"
    ASSIGNED = "assigned"
    RELEASING = "releasing"
    CLEANING = "cleaning"
    """The instance's record is gone by now."""
    READY = "ready"
    FAILED = "failed"
    UNKNOWN = "unknown"
    """Also ingestion and firmware updates, which are no part of a tenancy."""


@dataclass(frozen=True)
class Step:
    name: str
    stage: ReleaseStage
    sla: timedelta | None = None
    wipes: bool = False
    needs_person: bool = False


def _step(
    name: str, stage: ReleaseStage, minutes: float | None = 30, *, wipes: bool = False, person: bool = False
) -> Step:
    return Step(name, stage, None if minutes is None else timedelta(minutes=minutes), wipes, person)


_STEPS = {
    "PreAssignedMeasuring/TriggerMeasurements": _step("attestation before assignment", ReleaseStage.PROVISIONING, 0.5),
    "PreAssignedMeasuring": _step("attestation before assignment", ReleaseStage.PROVISIONING, 10),
    "StartAssignmentCycle": _step("start of assignment", ReleaseStage.PROVISIONING, 1),
    "Assigned/Init": _step("start of assignment", ReleaseStage.PROVISIONING),
    "Assigned/DpaProvisioning": _step("DPA provisioning", ReleaseStage.PROVISIONING),
    "Assigned/WaitingForDpaToBeReady": _step("DPA provisioning", ReleaseStage.PROVISIONING),
    "Assigned/WaitingForNetworkSegmentToBeReady": _step("network segments", ReleaseStage.PROVISIONING),
    "Assigned/WaitingForNetworkConfig": _step("tenant network attach", ReleaseStage.PROVISIONING),
    "Assigned/WaitingForStorageConfig": _step("storage attach", ReleaseStage.PROVISIONING),
    "Assigned/WaitingForExtensionServicesConfig": _step("extension services", ReleaseStage.PROVISIONING),
    "Assigned/WaitingForRebootToReady": _step("boot into the tenant's OS", ReleaseStage.PROVISIONING),
    "Assigned/Ready": _step("in use", ReleaseStage.ASSIGNED, None),
    "Assigned/HostPlatformConfiguration": _step("platform configuration", ReleaseStage.RELEASING, 90),
    "Assigned/WaitingForDpusToUp": _step("DPU start", ReleaseStage.RELEASING),
    "Assigned/BootingWithDiscoveryImage": _step("boot into discovery", ReleaseStage.RELEASING, 99),
    "Assigned/SwitchToAdminNetwork": _step("switch to the admin network", ReleaseStage.RELEASING),
    "Assigned/WaitingForNetworkReconfig": _step("network and fabric detach", ReleaseStage.RELEASING),
    "PostAssignedMeasuring/MeasuredBoot/PendingBundle": _step(
        "measured boot", ReleaseStage.CLEANING, None, person=True
    ),
    "PostAssignedMeasuring/MeasuredBoot": _step("measured boot", ReleaseStage.CLEANING),
    "PostAssignedMeasuring/SpdmAttestation/TriggerMeasurements": _step("SPDM attestation", ReleaseStage.CLEANING, 0.5),
    "PostAssignedMeasuring/SpdmAttestation": _step("SPDM attestation", ReleaseStage.CLEANING, 10),
    "WaitingForCleanup": _step("disk wipe", ReleaseStage.CLEANING, wipes=True),
    "BomValidating/SkuVerificationFailed": _step("SKU check", ReleaseStage.CLEANING, None, person=True),
    "BomValidating/WaitingForSkuAssignment": _step("SKU check", ReleaseStage.CLEANING, None, person=True),
    "BomValidating/SkuMissing": _step("SKU check", ReleaseStage.CLEANING, 5, person=True),
    "BomValidating": _step("SKU check", ReleaseStage.CLEANING, 5),
    "MachineValidation": _step("validation", ReleaseStage.CLEANING),
    "HostInitializing/Discovered": _step("last reboot", ReleaseStage.CLEANING),
    "Ready": _step("ready", ReleaseStage.READY, None),
    "Failed": _step("failed", ReleaseStage.FAILED, 0),
    "Assigned/Failed": _step("failed", ReleaseStage.FAILED, 0),
    "ForceDeletion": _step("force deletion", ReleaseStage.FAILED),
    "Assigned/NetworkConfigUpdate": _step("network update", ReleaseStage.UNKNOWN),
    "Assigned/Reprovision": _step("DPU update", ReleaseStage.UNKNOWN),
    "Assigned/HostReprovision": _step("firmware update", ReleaseStage.UNKNOWN),
    "Reprovisioning": _step("DPU update", ReleaseStage.UNKNOWN),
    "HostReprovisioning": _step("firmware update", ReleaseStage.UNKNOWN, 40),
    "Measuring/PendingBundle": _step("measured boot", ReleaseStage.UNKNOWN, None, person=True),
    "Measuring": _step("measured boot", ReleaseStage.UNKNOWN),
}
_PATH = re.compile(r"[\w/]*")
_RETRIES = re.compile(r"RetryInfo \{ count: (\d{1,9})", re.IGNORECASE)


def by_state(table: Mapping[str, T], state: str) -> T | None:
    """The first row whose key begins the state. By whole words, so that `ReadyForRepair` would not pass for `Ready`."""
    path = f"{_path(state)}/".lower()
    return next((row for prefix, row in table.items() if path.startswith(f"{prefix.lower()}/")), None)


def step_of(state: str) -> Step:
    step = by_state(_STEPS, state)
    if step is None:
        return Step(clipped(_path(state) or state, 80) or "no state", ReleaseStage.UNKNOWN)
    if step.stage is ReleaseStage.RELEASING and (retries := _RETRIES.search(state)) and int(retries[1]) > 1:
        return replace(step, sla=timedelta(0))
    return step


def _path(state: str) -> str:
    return path[0] if (path := _PATH.match(state)) else ""
