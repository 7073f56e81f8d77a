"""A row of any table of causes, and how it becomes a finding."""

import shlex
from dataclasses import dataclass

from fleetmend.contracts.nico import Finding, Host
from fleetmend.contracts.owners import Owner
from fleetmend.contracts.text import shortened

LONGEST_EVIDENCE = 700
_LONGEST_ID = 100

SHOW_HOST = "managed-host show {host}"
SHOW_MACHINE = "-f json machine show {host}"
SHOW_HEALTH = "machine health-report show {host}"
SHOW_VALIDATION = "machine-validation results show --machine {host}"


@dataclass(frozen=True)
class NicoCause:
    kind: str
    owner: Owner
    fix: str
    shown_by: str = SHOW_HOST
    """The admin CLI's arguments. They only read."""

    def found(self, evidence: str, **ids: str) -> Finding:
        # Ids come from NICo, and these lines get pasted into a shell.
        words = {name: shlex.quote(clipped(value, _LONGEST_ID)) for name, value in ids.items()}
        return Finding(
            kind=self.kind,
            owner=self.owner,
            evidence=clipped(evidence),
            fix=self.fix.format_map(words),
            command=f"nico-admin-cli {self.shown_by.format_map(words)}",
            machines=(clipped(ids["host"], _LONGEST_ID),) if "host" in ids else (),
        )

    def on(self, host: Host, evidence: str, **ids: str) -> Finding:
        return self.found(evidence, host=host.id, dpu=next(iter(host.dpus), host.id), **ids)


def clipped(text: str, longest: int = LONGEST_EVIDENCE) -> str:
    return shortened(text, longest)
