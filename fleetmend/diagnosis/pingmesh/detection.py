"""What pingmesh-config means to NodeD and ClusterD, and what a change to it would do.

It tells what is configured. Whether probes run shows only in their results.
"""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from fleetmend.diagnosis.pingmesh.faults import NAMESPACE
from fleetmend.diagnosis.pingmesh.hardware import json_object, super_pod_id

CONFIG_NAME = "pingmesh-config"
GLOBAL, ROCE = "global", "roce"
NODED_LABEL, CLUSTERD_LABEL = "app", "mx-consumer-cim"
LABELS = {NODED_LABEL: "pingmesh", CLUSTERD_LABEL: "true"}
INTERVALS = range(1, 61)
_OUR_FIELDS = ("activate", "task_interval")


@dataclass(frozen=True)
class DetectionEntry:
    on: bool
    interval: int

    @property
    def activate(self) -> str:
        return "on" if self.on else "off"


@dataclass(frozen=True)
class Detection:
    exists: bool = False
    labels: Mapping[str, str] = field(default_factory=dict)
    data: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, config_map: Mapping[str, Any] | None) -> "Detection":
        if config_map is None:
            return cls()
        return cls(True, config_map["metadata"].get("labels") or {}, config_map.get("data") or {})

    def key_for(self, super_pod: str) -> str | None:
        """A SuperPoD's own entry replaces the global one, even if it is invalid."""
        return next((key for key in (super_pod, GLOBAL) if key in self.data), None)

    def entry_for(self, super_pod: str) -> DetectionEntry | None:
        key = self.key_for(super_pod)
        entry = read_entry(self.data[key]) if key else None
        return entry if isinstance(entry, DetectionEntry) else None

    @property
    def invalid(self) -> dict[str, str]:
        """What is wrong, by key."""
        return {key: flaw for key, text in self.data.items() if isinstance(flaw := read_entry(text), str)}

    @property
    def missing_labels(self) -> list[str]:
        return [key for key, value in LABELS.items() if self.exists and self.labels.get(key) != value]

    def why_off(self, super_pod: str) -> str | None:
        """A clause, unless NodeD is told to probe."""
        key, entry = self.key_for(super_pod), self.entry_for(super_pod)
        if not self.exists:
            return f"there is no ConfigMap {NAMESPACE}/{CONFIG_NAME}"
        if key is None:
            return f"{CONFIG_NAME} has neither an entry for it nor a global one"
        if entry is None:
            return f'the entry "{key}" of {CONFIG_NAME} is invalid ({self.invalid[key]})'
        if not entry.on:
            return f'the entry "{key}" of {CONFIG_NAME} is off'
        if NODED_LABEL in self.missing_labels:
            return f"{CONFIG_NAME} lacks the label app=pingmesh, so NodeD does not see it"
        return None

    def problems(self) -> list[str]:
        if not self.exists:
            return [
                f"There is no {CONFIG_NAME}. If it was deleted, probes that ran then still run: only off stops them."
            ]
        readers = {NODED_LABEL: "NodeD", CLUSTERD_LABEL: "ClusterD"}
        problems = [
            f"The label {key}={LABELS[key]} is missing, so {readers[key]} does not see {CONFIG_NAME}. "
            "`fleetmend pingmesh enable` and `disable` add it."
            for key in self.missing_labels
        ]
        problems += [
            f'The entry "{key}" is invalid ({flaw}), so ClusterD ignores all of {CONFIG_NAME}'
            + (" and NodeD keeps its last setting" if _is_read(key) else "")
            + f". {_mending(key)}"
            for key, flaw in self.invalid.items()
        ]
        problems += [
            f'The entry "{key}" applies to nothing: a key is `global` or a SuperPoD\'s plain number. {_mending(key)}'
            for key in self.data
            if not _is_read(key) and key not in self.invalid
        ]
        return problems


@dataclass(frozen=True)
class Change:
    key: str
    after: Detection
    changed: bool
    notes: tuple[str, ...]
    obstacles: tuple[str, ...]
    """Why it would not take effect. It is not written if there are any."""


def read_entry(text: str) -> DetectionEntry | str:
    """The entry, or a clause on what is wrong with it."""
    # Go matches a field's name in any letter case.
    fields = {name.lower(): value for name, value in json_object(text).items()}
    activate, interval = fields.get("activate"), fields.get("task_interval")
    if not fields:
        return 'it is not JSON like {"activate": "on", "task_interval": 1}'
    if activate not in ("on", "off"):
        return f'activate is {_shown(activate)}, and must be "on" or "off"'
    if type(interval) is not int or interval not in INTERVALS:
        return f"task_interval is {_shown(interval)}, and must be a whole number from 1 to 60 even when off"
    return DetectionEntry(activate == "on", interval)


def command(verb: str, key: str) -> str:
    return f"fleetmend pingmesh {verb}" + ("" if key == GLOBAL else f" --super-pod {key}")


def plan_change(before: Detection, key: str, *, on: bool, interval: int | None, super_pods: Collection[str]) -> Change:
    """Sets one entry and both labels. Without `interval`, the one that is in force stays."""
    old = before.entry_for(key)
    entry = DetectionEntry(on, interval or (old.interval if old else INTERVALS[0]))
    text = before.data.get(key, "")
    if read_entry(text) != entry:
        others = {name: value for name, value in json_object(text).items() if name.lower() not in _OUR_FIELDS}
        text = json.dumps({"activate": entry.activate, "task_interval": entry.interval, **others})
    after = replace(before, exists=True, labels={**before.labels, **LABELS}, data={**before.data, key: text})
    # NodeD reads only its own entry, so switching off works whatever else the ConfigMap holds.
    blocked = on and bool(after.invalid)
    notes = _consequences(before, after, key, entry, sorted(super_pods, key=int))
    return Change(
        key,
        after,
        changed=after != before,
        notes=(*notes, *([] if blocked else after.problems())),
        obstacles=tuple(after.problems()) if blocked else (),
    )


def _consequences(
    before: Detection, after: Detection, key: str, entry: DetectionEntry, super_pods: list[str]
) -> list[str]:
    notes = []
    if before.missing_labels:
        added = " and ".join(f"{label}={LABELS[label]}" for label in before.missing_labels)
        notes.append(f"It lacked {added}. With that added, every other entry takes effect too.")
    if key != GLOBAL and key not in before.data and GLOBAL in before.data:
        notes.append(f"With an entry of its own, SuperPoD {key} no longer follows the global one.")
    for super_pod in super_pods:
        old, new = before.entry_for(super_pod), after.entry_for(super_pod)
        if old and new and old.on and new.on and old.interval != new.interval:
            notes.append(
                f"SuperPoD {super_pod} restarts its probes, since the interval goes from {old.interval} s "
                f"to {new.interval} s. Its next results take {10 * new.interval} s."
            )
        if key == GLOBAL and new and new.on != entry.on:
            same = command("enable" if entry.on else "disable", super_pod)
            notes.append(f"SuperPoD {super_pod} stays {new.activate}: its own entry replaces the global one. `{same}`")
    return notes


def _is_read(key: str) -> bool:
    return key in (GLOBAL, ROCE) or super_pod_id(key) == key


def _mending(key: str) -> str:
    if key != ROCE and _is_read(key):
        return f"Write it anew with `{command('enable', key)}` or `{command('disable', key)}`."
    return f"Correct or remove it with `kubectl edit configmap -n {NAMESPACE} {CONFIG_NAME}`."


def _shown(value: object) -> str:
    return "missing" if value is None else json.dumps(value)[:40]
