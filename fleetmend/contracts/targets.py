"""The ways to name a machine, and the one form that they are all reduced to."""

import re
from typing import Self
from urllib.parse import parse_qs

from fleetmend.contracts.base import Record

# Domain-scoped projects look like `example.com:name`.
PROJECT = r"[a-z0-9][a-z0-9.:-]{0,100}"
ZONE = r"[a-z][a-z0-9-]{0,62}"
_NAME = r"[a-z](?:[a-z0-9-]{0,61}[a-z0-9])?|[0-9]{1,20}"
_LABEL = r"[a-z0-9-]{1,63}"
_FORMS = (
    rf"(?:(?:https?:)?//[^/\s]+/(?:compute/\w+/)?|/)?"
    rf"projects/(?P<project>{PROJECT})/zones/(?P<zone>{ZONE})/instances/(?P<name>{_NAME})/?",
    rf"gce://(?P<project>{PROJECT})/(?P<zone>{ZONE})/(?P<name>{_NAME})",
    # With dots, it is the name of a node.
    rf"(?P<name>(?:{_NAME})(?:\.{_LABEL}){{0,8}})\.?",
)
_INTERNAL_DNS = re.compile(
    rf"(?P<name>{_NAME})\.(?:(?P<zone>{_LABEL})\.)?c\.(?P<project>{_LABEL})"
    rf"(?:\.(?P<domain>{_LABEL}(?:\.{_LABEL}){{1,4}}))?\.internal\.?"
)
_CONSOLE = re.compile(r"(?:https?://)?console\.cloud\.google\.com/(?P<page>[^?#\s]*+)\??+(?P<query>[^#\s]*+)\S*")
_CONSOLE_PAGES = (
    rf"compute/\w+/(?:projects/(?P<project>{PROJECT})/)?zones/(?P<zone>{ZONE})/instances/(?P<name>{_NAME})(?:[/;].*)?",
    # The location here is the cluster's, and need not be the node's zone.
    rf"kubernetes/node/{ZONE}/{_LABEL}/(?P<name>{_NAME})(?:[/;].*)?",
)
_KUBECTLS_PREFIX = re.compile(r"^nodes?/", re.IGNORECASE)
SERVER_NAME = rf"[a-z0-9][a-z0-9_-]{{0,62}}(?:\.{_LABEL}){{0,8}}"
"""Of a machine on bare metal, which is its node's. In lower case."""
_SERVER_PATH = re.compile(rf"pools/[a-z0-9][a-z0-9_.-]{{0,62}}/machines/{SERVER_NAME}")
# The commas inside a console URL come before a quote.
_BETWEEN_VMS = re.compile(r'\s+|,(?!"|%22)')


class VmName(Record):
    name: str
    """A name or a numeric id."""
    project: str | None = None
    zone: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        typed = _KUBECTLS_PREFIX.sub("", text.strip().lower())
        if found := _INTERNAL_DNS.fullmatch(typed):
            project = ":".join(filter(None, found.group("domain", "project")))
            return cls(name=found["name"], project=project, zone=found["zone"])
        if found := _CONSOLE.fullmatch(typed):
            return cls(**_shown_in_console(found["page"], found["query"]))
        for form in _FORMS:
            if found := re.fullmatch(form, typed):
                return cls(**found.groupdict())
        raise ValueError(
            f"{text[:200]!r} does not name a VM. Use projects/PROJECT/zones/ZONE/instances/NAME, its URL, its page in "
            "the Cloud console, its internal DNS name, gce://PROJECT/ZONE/NAME, or a name or numeric id in a "
            "configured pool"
        )

    def may_be(self, other: "VmName") -> bool:
        """Whether they agree in every part that both give."""
        parts = ((self.name, other.name), (self.project, other.project), (self.zone, other.zone))
        return all(ours is None or theirs is None or ours == theirs for ours, theirs in parts)

    def __str__(self) -> str:
        if self.zone:
            return f"projects/{self.project}/zones/{self.zone}/instances/{self.name}"
        if self.project:
            return f"{self.name}.c.{'.'.join(reversed(self.project.split(':')))}.internal"
        return self.name


def _shown_in_console(page: str, query: str) -> dict[str, str]:
    found = next(filter(None, (re.fullmatch(form, page) for form in _CONSOLE_PAGES)), None)
    if found is None:
        raise ValueError("this page of the Cloud console does not name a VM. Copy the URL of the VM's own page")
    parts = found.groupdict()
    projects = [parts["project"]] if parts.get("project") else list(set(parse_qs(query).get("project", [])))
    if len(projects) != 1 or not re.fullmatch(PROJECT, projects[0]):
        raise ValueError("this Cloud console URL does not say which project it means. End it with ?project=PROJECT")
    return parts | {"project": projects[0]}


def vm_target(typed: str) -> str:
    """As a request keeps it. A DNS name stays one, since a node may be called exactly that."""
    name = _KUBECTLS_PREFIX.sub("", typed.strip().lower())
    if _SERVER_PATH.fullmatch(name):
        raise ValueError(f"{name} is on bare metal, and this takes a VM of Google's. triage-gpu-fault takes either")
    return name.rstrip(".") if _INTERNAL_DNS.fullmatch(name) else str(VmName.parse(typed))


def server_path(pool: str, name: str) -> str:
    return f"pools/{pool}/machines/{name}".lower()


def machine_target(typed: str) -> str:
    """Of any provider's machine."""
    name = _KUBECTLS_PREFIX.sub("", typed.strip().lower())
    if _SERVER_PATH.fullmatch(name) or re.fullmatch(SERVER_NAME, name):
        return name
    return vm_target(typed)


def is_path(target: str) -> bool:
    """Such a name means one machine, whatever the pool."""
    return target.startswith(("projects/", "pools/"))


def several_vms(typed: str) -> list[str]:
    return [name for name in _BETWEEN_VMS.split(typed) if name]


def is_pattern(typed: str) -> bool:
    return "/" not in typed and any(sign in typed for sign in "*?[")


def node_target(typed: str) -> str:
    """A node's name need not be one that a VM could have."""
    name = _KUBECTLS_PREFIX.sub("", typed)
    if _INTERNAL_DNS.fullmatch(name.lower()):
        return name.rstrip(".")
    return name if re.fullmatch(r"[A-Za-z0-9][\w.-]{0,252}", name, re.ASCII) else machine_target(typed)


def from_label(value: str) -> str:
    """A label's lower-case value, less what kubectl or the console put around the name."""
    if not _CONSOLE.fullmatch(value):
        return _KUBECTLS_PREFIX.sub("", value)
    try:
        return vm_target(value)
    except ValueError:
        return value


def one_spelling(target: str) -> str:
    """The VM's full path, for a DNS name that has all of its parts."""
    found = _INTERNAL_DNS.fullmatch(target.lower())
    return str(VmName.parse(target)) if found and re.fullmatch(ZONE, found["zone"] or "") else target


def may_mean(target: str, path: str) -> bool:
    """Whether `target` could be the machine at `path`. False if either names none."""
    if _SERVER_PATH.fullmatch(path):
        return target.lower() == path or is_same_host(target.lower(), path.rpartition("/")[2])
    try:
        return VmName.parse(target).may_be(VmName.parse(path))
    except ValueError:
        return False


def is_same_host(one: str, other: str) -> bool:
    """A host's name counts with its domain or without. An internal DNS name of Google's is a VM's."""
    short, long = sorted((one, other), key=len)
    return short == long or (long.partition(".")[0] == short and not _INTERNAL_DNS.fullmatch(long))
