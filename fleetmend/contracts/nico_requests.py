"""What a caller may ask of a NICo site."""

import re
from typing import ClassVar, Self

from pydantic import field_validator, model_validator

from fleetmend.contracts.requests import PoolKind, Request
from fleetmend.contracts.text import Line

_MACHINE = re.compile(r"fm100[hdp][ts][0-9a-v]{52}")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def is_machine_id(target: str) -> bool:
    return _MACHINE.fullmatch(target) is not None


def is_uuid(target: str) -> bool:
    return _UUID.fullmatch(target) is not None


class NicoRequest(Request):
    pool_kind: ClassVar[PoolKind] = PoolKind.NICO
    uuid_of: ClassVar[str] = "an instance"

    @field_validator("target")
    @classmethod
    def _an_id(cls, target: str) -> str:
        target = target.lower()
        if is_machine_id(target) and target[5] == "d":
            raise ValueError(f"{target} is a DPU. Give its host's id, which `nico-admin-cli machine show` prints")
        whole_site = not target and not cls.model_fields["target"].is_required()
        if whole_site or is_machine_id(target) or is_uuid(target):
            return target
        raise ValueError(
            f"{target[:100]!r} is neither the UUID of {cls.uuid_of} nor a machine id, which is fm100h and then "
            f"53 more characters of 0-9 and a-v{f' (this has {len(target) - 6})' if target.startswith('fm100') else ''}"
        )


class NicoDiagnosis(NicoRequest):
    """Say what is stuck on a NICo instance or machine, or with no target on the whole site, and who owns it."""

    runbook: ClassVar[str] = "diagnose-nico"

    target: Line = ""


class NicoRelease(NicoRequest):
    """See the release of a NICo instance or machine through to a clean, usable host."""

    runbook: ClassVar[str] = "clean-up-nico-release"

    start_release: bool = False
    """Release the instance if nobody has. That wipes its disks, so it is asked about in every mode."""
    again: bool = False
    """Offer a power cycle or a validation although an earlier run has tried it on this release."""


class NicoRepair(NicoRequest):
    """Reboot or power-cycle a faulty NICo host and validate it, or else see it through the site's repair flow."""

    runbook: ClassVar[str] = "repair-nico-host"

    reason: Line | None = None
    """What is wrong with it, for whoever approves and for the site's repair team."""
    release: bool = False
    """Release its tenant's instance for repair. That wipes its disks, so it is asked about in every mode."""
    reboot: bool = False
    """As a tenant, only reboot the instance. That ends what runs on it, so it is asked about in every mode."""
    again: bool = False
    """Go ahead although it was repaired a short while ago."""

    @model_validator(mode="after")
    def _one_or_the_other(self) -> Self:
        if self.release and self.reboot:
            raise ValueError("give release or reboot, not both")
        return self


class NvlinkCheck(NicoRequest):
    """Judge the NVLink partitions of a machine or domain, or with no target of the whole site."""

    runbook: ClassVar[str] = "check-nvlink-partitions"
    uuid_of: ClassVar[str] = "an NVLink domain"

    target: Line = ""
