"""The ways to name a VM, and the one form that they are all reduced to."""

import re
from typing import Self

from fleetmend.contracts.base import Record

# Domain-scoped projects look like `example.com:name`.
PROJECT = r"[a-z0-9][a-z0-9.:-]{0,100}"
ZONE = r"[a-z][a-z0-9-]{0,62}"
_NAME = r"[a-z](?:[a-z0-9-]{0,61}[a-z0-9])?|[0-9]{1,20}"
_FORMS = (
    rf"(?:(?:https?:)?//[^/\s]+/(?:compute/\w+/)?|/)?"
    rf"projects/(?P<project>{PROJECT})/zones/(?P<zone>{ZONE})/instances/(?P<name>{_NAME})/?",
    rf"gce://(?P<project>{PROJECT})/(?P<zone>{ZONE})/(?P<name>{_NAME})",
    # With dots, it is the name of a node.
    rf"(?P<name>(?:{_NAME})(?:\.[a-z0-9-]{{1,63}}){{0,8}})",
)


class VmName(Record):
    name: str
    """A name or a numeric id."""
    project: str | None = None
    zone: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        for form in _FORMS:
            if found := re.fullmatch(form, text.strip().lower()):
                return cls(**found.groupdict())
        raise ValueError(
            f"{text[:200]!r} does not name a VM. Use projects/PROJECT/zones/ZONE/instances/NAME, its URL, "
            "gce://PROJECT/ZONE/NAME, or a name or numeric id in a configured pool"
        )

    def __str__(self) -> str:
        return f"projects/{self.project}/zones/{self.zone}/instances/{self.name}" if self.zone else self.name
