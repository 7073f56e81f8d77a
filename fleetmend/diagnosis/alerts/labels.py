"""What an alert's labels say of its machine, its code and its GPU. Letter case does not matter."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from fleetmend.contracts.alerts import Naming
from fleetmend.contracts.requests import xid_from
from fleetmend.contracts.targets import PROJECT, ZONE, from_label
from fleetmend.contracts.text import LONGEST_LINE, inert
from fleetmend.diagnosis.alerts.senders.cloud_logging import MACHINE_RESOURCES

CODE_LABELS = ("xid", "err_code")
_RESOURCE_LABELS = ("instance_id", "node_name", "instance_name")
# Never `instance`: it is the scrape target, which for kube-state-metrics is on some other node.
MACHINE_LABELS = ("node", "hostname", *_RESOURCE_LABELS)
# What an exporter or a template writes when it does not know.
_NOBODY = frozenset(("", "localhost", "localhost.localdomain", "<no value>", "[no value]"))
_PORT = re.compile(r":[\w-]+$")
_LONGEST_NAME = 300
_MOST_NAMES = 8


class NamedMachine(NamedTuple):
    """Still the sender's text, so that the many alerts of one machine are cleaned only once."""

    names: tuple[tuple[str, str], ...]
    project: str
    zone: str
    is_workload: bool = False

    @property
    def identity(self) -> tuple[frozenset[str], str, str]:
        return frozenset(name for _, name in self.names), self.project, self.zone

    def naming(self) -> Naming:
        names = {inert(label, 64): inert(name, _LONGEST_NAME) for label, name in self.names}
        return Naming(names=names, project=self.project or None, zone=self.zone or None, is_workload=self.is_workload)


@lru_cache
def _xid_in(code: str) -> int | None:
    try:
        return xid_from(code)
    except ValueError:
        return None


class Spellings:
    """Of the names of an alert's labels. The alerts of one rule have the same names, and share this work."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self.of: dict[str, list[str]] = {}
        for name in names:
            self.of.setdefault(name.lower(), []).append(name)
        # Where a scrape's own label clashed, `node` is where the exporter runs and `exported_node` what it meant.
        found = (self.of.get(f"exported_{label}") or self.of.get(label, []) for label in MACHINE_LABELS)
        # `Hostname` and `hostname` can both be there, and disagree.
        self.of_machine = [name for names in found for name in names]


class Labels:
    def __init__(self, labels: Mapping[str, str], spellings: Spellings) -> None:
        self._sent, self._spellings = labels, spellings

    def get(self, label: str) -> str:
        names = self._spellings.of.get(label.lower())
        return self._sent[names[0]].strip() if names else ""

    def tried(self, labels: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
        return tuple((label, self.get(label)) for label in labels)

    @property
    def gpu(self) -> str:
        return self.get("uuid") or self.get("gpu_uuid")

    @property
    def has_a_code(self) -> bool:
        return any(label in self._spellings.of for label in CODE_LABELS)

    @property
    def xid(self) -> int | None:
        return _xid_in((self.get("xid") or self.get("err_code"))[:100])

    def machine(self, target_label: str | None) -> NamedMachine:
        spellings, names = self._spellings, []
        for label in spellings.of.get(target_label.lower(), []) if target_label else spellings.of_machine:
            name = self._sent[label].strip()[:LONGEST_LINE].lower()
            name = (from_label(name) if "/" in name else name)[: 2 * _LONGEST_NAME]
            if (name := _PORT.sub("", name) if target_label else name) not in _NOBODY:
                names.append((label, name))
        place = self._place() if target_label is None or target_label.lower() in _RESOURCE_LABELS else ("", "")
        return NamedMachine(tuple(names[:_MOST_NAMES]), *place)

    def _place(self) -> tuple[str, str]:
        """Other resources' projects are where the metric is kept, and a cluster's `location` is not its node's zone."""
        kind, is_vm = self.get("resource_type").lower(), "instance_id" in self._spellings.of
        if not (kind in MACHINE_RESOURCES if kind else is_vm):
            return "", ""
        project, zone = self.get("project_id").lower(), self.get("zone").lower().rpartition("/")[2]
        # The config names a project by its id, never by its number.
        known_project = re.fullmatch(PROJECT, project) and not project.isdigit()
        return project if known_project else "", zone if is_vm and re.fullmatch(ZONE, zone) else ""
