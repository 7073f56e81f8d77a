"""The tables of what a host waits on: by NICo's reason, and by its state where that says more."""

from fleetmend.contracts.owners import Owner
from fleetmend.diagnosis.nico.alerts import SHOW_BMCS, SHOW_DPUS, SKU_MISMATCH, VALIDATION_FAILED
from fleetmend.diagnosis.nico.causes import SHOW_HEALTH, SHOW_MACHINE, SHOW_VALIDATION, NicoCause

_BOOT_PATH = "Check its power, boot order, DHCP and PXE, then the serial console and scout's log."
_SHOW_MEASUREMENTS = "attestation measured-boot machine show {host}"

DPU_NETWORK_CONFIG = NicoCause(
    "dpu_network_config",
    Owner.DPU,
    "Read the DPU agent's journal and restart it. If the DPU is dead, power-cycle the host.",
    SHOW_DPUS,
)
DPU_TENANT_CONFIG = NicoCause(
    "dpu_config_not_applied",
    Owner.DPU,
    "This does not prove a DPU fault: the agent also waits like this when NICo cannot build the tenant's network "
    "config, as for a tenant with no routing profile. See that the config can be fetched, then read the agent's "
    "journal.",
    "dpu network config --machine-id {dpu}",
)
HEALTH_BLOCK = NicoCause(
    "health_alert_blocks",
    Owner.UNKNOWN,
    "Find the alert classed PreventHostStateChanges, on the host or on its DPUs, and mend its cause.",
    SHOW_HEALTH,
)
IB_NOT_REMOVED = NicoCause(
    "ib_config_not_removed",
    Owner.UFM,
    "Check that UFM answers, then those ports' P_Keys. NICo unbinds only keys in its own ranges, so remove any "
    "other in UFM. Do not force-delete: that cleans nothing up.",
    SHOW_MACHINE,
)
IB_NOT_APPLIED = NicoCause(
    "ib_config_not_applied",
    Owner.UFM,
    "Check that UFM answers and lists those ports as active, and that their partition is Ready.",
    "ib-partition show",
)
NVLINK_PLACEMENT = NicoCause(
    "nvlink_placement_failed",
    Owner.NMX,
    "Check that NMX-C answers and the domain is healthy, that the GPUs are in no other partition, and that the "
    "instance asks for GPUs that this host has.",
    "nvl-partition show",
)
UNKNOWN_WAIT = NicoCause(
    "unknown_wait", Owner.UNKNOWN, "Search the controller's log for this machine's id.", SHOW_MACHINE
)
UNKNOWN_STATE = NicoCause("unknown_state", Owner.UNKNOWN, UNKNOWN_WAIT.fix, SHOW_MACHINE)

_DPUS_NOT_UP = NicoCause(
    "dpus_not_up", Owner.DPU, "Check the DPU agent. If the DPU is dead, power-cycle the host.", SHOW_DPUS
)
_BMC_ERROR = NicoCause("bmc_error", Owner.BMC, "Check that the BMC answers, and NICo's credentials for it.", SHOW_BMCS)
_BMC_BUSY = NicoCause(
    "bmc_wait", Owner.BMC, "This is normal for a few minutes. After that, check the power state and jobs in the BMC."
)
_BOOTING = NicoCause("host_not_booted", Owner.SCOUT, f"NICo reboots a silent host every 90 min. {_BOOT_PATH}")
_DPA = NicoCause("dpa_network_config", Owner.DPA, "Check the status of the host's DPA interfaces.", "dpa show")
_SERVICES = NicoCause(
    "dpu_extension_services", Owner.DPU, "Inspect the extension services on the host's DPUs.", "instance show {host}"
)
_SEGMENTS = NicoCause(
    "network_segment_not_ready",
    Owner.OPERATOR,
    "Find the instance's segment that is not Ready.",
    "network-segment show",
)
_MEASUREMENTS = NicoCause(
    "measurements_missing", Owner.SCOUT, f"Scout has sent no measurements. {_BOOT_PATH}", _SHOW_MEASUREMENTS
)
_BUNDLE = NicoCause(
    "measurement_bundle_missing",
    Owner.ATTESTATION,
    "No bundle matches its measurements. If they are as expected, approve a bundle for them.",
    _SHOW_MEASUREMENTS,
)
_MEASUREMENTS_REFUSED = NicoCause(
    "attestation_failed",
    Owner.ATTESTATION,
    "Find out why its measurements or its TPM's certificate are not trusted before approving them.",
    _SHOW_MEASUREMENTS,
)
_SPDM = NicoCause(
    "spdm_attestation",
    Owner.ATTESTATION,
    "Find the device that has not passed attestation, and check the verifier.",
    "attestation spdm list {host}",
)
_NO_SKU = NicoCause("sku_missing", Owner.SKU, "Create the SKU, or assign one that exists.", "sku show")
_BIOS = NicoCause(
    "bios_setup_failed",
    Owner.BMC,
    "Mend the BIOS settings or the BMC's job. NICo then goes on by itself.",
    SHOW_MACHINE,
)
_FAILED = NicoCause("host_failed", Owner.UNKNOWN, UNKNOWN_WAIT.fix, SHOW_MACHINE)

# Lower case, and the first that the reason contains wins: many reasons end in a text about rebooting.
BY_REASON = {
    "state will not be advanced due to health probe alert": HEALTH_BLOCK,
    "not trying to reboot": NicoCause(
        "reboot_prevented", Owner.OPERATOR, "Ask whoever set the override that stops NICo's reboots.", SHOW_HEALTH
    ),
    "machine has not responded after": NicoCause(
        "host_unresponsive", Owner.OPERATOR, "NICo has given up rebooting it. Have its hardware inspected."
    ),
    "manual intervention required": NicoCause(
        "manual_intervention", Owner.OPERATOR, "NICo has stopped trying. Mend what its reason names."
    ),
    "failed redfish operation": _BMC_ERROR,
    "failed to reboot host": _BMC_ERROR,
    "force-restart verification": _BMC_BUSY,
    "current power state:": _BMC_BUSY,
    "waiting for power-down grace period": _BMC_BUSY,
    "waiting for uefi boot to complete": _BMC_BUSY,
    "waiting for job": _BMC_BUSY,
    "waiting for dpus to come up": _DPUS_NOT_UP,
    "waiting for dpu agent": DPU_NETWORK_CONFIG,
    "extension services": _SERVICES,
    "waiting for dpa agent": _DPA,
    "waiting for all segments": _SEGMENTS,
    "waiting for ib config to be removed": IB_NOT_REMOVED,
    "waiting for ib config to be applied": IB_NOT_APPLIED,
    "waiting for nvlink config to be applied": NVLINK_PLACEMENT,
    "waiting for machine to send measurement report": _MEASUREMENTS,
    "waiting for matching measurement bundle": _BUNDLE,
    "assigned sku does not exist": _NO_SKU,
    "waiting for scout to": _BOOTING,
    "will attempt next reboot at": _BOOTING,
    "has not come up after": _BOOTING,
    "waiting for host to power off": _BOOTING,
}

# Steps that wait on several things in turn are left out: without a reason, their owner is not known.
BY_STATE = {
    "PreAssignedMeasuring": _SPDM,
    "Assigned/DpaProvisioning": _DPA,
    "Assigned/WaitingForDpaToBeReady": _DPA,
    "Assigned/WaitingForNetworkSegmentToBeReady": _SEGMENTS,
    "Assigned/WaitingForExtensionServicesConfig": _SERVICES,
    "Assigned/WaitingForRebootToReady": _BMC_BUSY,
    "Assigned/HostPlatformConfiguration": _BMC_BUSY,
    "Assigned/WaitingForDpusToUp": _DPUS_NOT_UP,
    "Assigned/BootingWithDiscoveryImage": _BOOTING,
    "Assigned/SwitchToAdminNetwork": NicoCause(
        "controller_wait", Owner.OPERATOR, "This step needs only NICo's database. Check that, and the controller."
    ),
    "PostAssignedMeasuring/MeasuredBoot/PendingBundle": _BUNDLE,
    "PostAssignedMeasuring/MeasuredBoot": _MEASUREMENTS,
    "PostAssignedMeasuring/SpdmAttestation": _SPDM,
    "Measuring/PendingBundle": _BUNDLE,
    "Measuring": _MEASUREMENTS,
    "WaitingForCleanup/HostCleanup": NicoCause(
        "disk_wipe", Owner.SCOUT, "Read scout's log. Do not power-cycle a host while its disks are being wiped."
    ),
    "WaitingForCleanup/Init": _BMC_BUSY,
    "WaitingForCleanup/SecureEraseBoss": _BMC_BUSY,
    "WaitingForCleanup/CreateBossVolume": _BMC_BUSY,
    "BomValidating/SkuVerificationFailed": SKU_MISMATCH,
    "BomValidating/WaitingForSkuAssignment": _NO_SKU,
    "BomValidating/SkuMissing": _NO_SKU,
    "BomValidating/UpdatingInventory": _BOOTING,
    "BomValidating": NicoCause("sku_check", Owner.SKU, "Compare the host's inventory with its SKU.", "sku show"),
    "MachineValidation": NicoCause(
        "validation_running", Owner.SCOUT, "See which test has not ended, then read scout's log.", SHOW_VALIDATION
    ),
    "HostInitializing/Discovered": _BOOTING,
    "ForceDeletion": NicoCause(
        "force_deletion",
        Owner.OPERATOR,
        "Someone is force-deleting it, which skips the disk wipe and can leave P_Keys and NVLink bindings behind. "
        "Check those in UFM and NMX-C before the host is used again.",
    ),
}

# By the start of the cause's name, in lower case.
BY_FAILURE = {
    "nvmecleanfailed": NicoCause(
        "disk_wipe_failed",
        Owner.SCOUT,
        "Read scout's log for the drive, and replace it if need be. The host recovers when a later wipe succeeds.",
    ),
    "machinevalidation": VALIDATION_FAILED,
    "biossetupfailed": _BIOS,
    "spdmattestationfailed": NicoCause("attestation_failed", Owner.ATTESTATION, _SPDM.fix, _SPDM.shown_by),
    "measurements": _MEASUREMENTS_REFUSED,
    "dpfprovisioning": NicoCause("dpu_provisioning_failed", Owner.DPU, "Read the DPF operator's log.", "dpu status"),
    "discovery": NicoCause("discovery_failed", Owner.SCOUT, "Read scout's log on the serial console.", SHOW_MACHINE),
    "": _FAILED,
}
