"""What can be wrong with a machine, as the probe finds it and as an alert or a person names it."""

from typing import Self

from fleetmend.contracts.modes import Word


class Symptom(Word):
    ECC = "ecc"
    REMAP_PENDING = "remap_pending"
    REMAP_FAILED = "remap_failed"
    SRAM_THRESHOLD = "sram_threshold"
    RESET_REQUIRED = "reset_required"
    REBOOT_REQUIRED = "reboot_required"
    OTHER_RECOVERY = "other_recovery"
    GPU_MISSING = "gpu_missing"
    SMI_HANGS = "smi_hangs"
    DRIVER_ERROR = "driver_error"
    FABRIC = "fabric"
    SLOWDOWN = "slowdown"
    LINK_DOWN = "link_down"
    LINK_FLAPPING = "link_flapping"
    BAD_DISK = "bad_disk"
    NO_ANSWER = "no_answer"
    XID = "xid"

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        typed = "_".join(str(value).casefold().replace("-", " ").split())
        return super()._missing_(_OTHER_WORDS.get(typed, typed))


_OTHER_WORDS = {
    "failed_remap": "remap_failed",
    "remap_failure": "remap_failed",
    "row_remap_failure": "remap_failed",
    "row_remap_pending": "remap_pending",
    "missing_gpu": "gpu_missing",
    "link_flap": "link_flapping",
    "link_flaps": "link_flapping",
    "disk": "bad_disk",
}
