"""Turns what went wrong in a call into an adapter's error.

Messages are built from the call and from names in the reply. The reply's text can quote what was sent, secrets
included, so it is never copied.
"""

import re
import ssl
from dataclasses import dataclass
from typing import Any

from fleetmend.activities.errors import AdapterError, Denied, OutcomeUnknown, Permanent, Transient

Json = dict[str, Any]

_VERBS = {"GET": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
_PATH = re.compile(
    r"/(?:api|apis/(?P<group>[^/]+))/[^/]+(?:/namespaces/(?P<namespace>[^/]+))?"
    r"/(?P<resource>[^/]+)(?:/(?P<name>[^/]+))?(?:/(?P<sub>[^/]+))?"
)
_ADMISSION = re.compile(
    r"admission webhook \"[\w.-]+\"|ValidatingAdmissionPolicy '[\w.-]+'|PodSecurity \"[\w.:]+\"|quota: [\w.-]+"
)
_CHECK_SERVER = "Check that the API server is up, and that the worker can reach it."


@dataclass(frozen=True)
class KubeReply:
    status: int
    body: Json
    """Empty unless the reply is a JSON object."""

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def message(self) -> str:
        """To be matched, never shown."""
        return str(self.body.get("message", ""))

    @property
    def causes(self) -> list[Json]:
        return list((self.body.get("details") or {}).get("causes") or [])


def describe(method: str, path: str) -> str:
    """A call in RBAC's words, like `create pods/eviction (ml/trainer-3)`."""
    found = _PATH.fullmatch(path)
    if found is None:
        return f"{_VERBS[method]} {path}"
    verb = "list" if method == "GET" and not found["name"] else _VERBS[method]
    resource = ".".join(filter(None, (found["resource"], found["group"]))) + (f"/{found['sub']}" * bool(found["sub"]))
    if found["name"]:
        return f"{verb} {resource} ({'/'.join(filter(None, (found['namespace'], found['name'])))})"
    return f"{verb} {resource} in namespace {found['namespace']}" if found["namespace"] else f"{verb} {resource}"


def admission_rule(reply: KubeReply) -> str | None:
    """The webhook, policy or quota that a refusal names."""
    found = _ADMISSION.search(reply.message)
    return found[0] if found else None


def from_reply(reply: KubeReply, doing: str, *, once: bool = False) -> AdapterError:
    if reply.status == 401:
        message = f"Kubernetes did not accept the worker's credentials, so it cannot {doing}."
        return Denied("scheduler_forbidden", message, fix="Renew the credentials; the worker picks them up.")
    if reply.status in (400, 403, 422) and (rule := admission_rule(reply)):
        message = f"Kubernetes refused to {doing} because of {rule}."
        return Denied("scheduler_forbidden", message, fix="Ask the cluster's owners to let fleetmend through.")
    if reply.status == 403:
        fix = "Grant the worker's account that permission; docs/setup/kubernetes.md lists all that it needs."
        return Denied("scheduler_forbidden", f"Kubernetes does not allow the worker to {doing}.", fix=fix)
    if reply.status == 409:
        return Transient("scheduler_conflict", f"Could not {doing}: someone else changed it at the same time.")
    if reply.status in (408, 410, 429) or reply.status >= 500:
        message = f"Kubernetes answered HTTP {reply.status} when asked to {doing}."
        kind = OutcomeUnknown if once and reply.status != 429 else Transient
        return kind("scheduler_unreachable", message, fix=_CHECK_SERVER)
    fields = sorted({str(cause["field"])[:80] for cause in reply.causes if cause.get("field")})[:5]
    detail = f"HTTP {reply.status}" + (f", about {', '.join(fields)}" if fields else "")
    reason = "not_found" if reply.status == 404 else "scheduler_refused"
    return Permanent(reason, f"Kubernetes refused to {doing} ({detail}).", fix="See the API server's log for why.")


def from_exception(error: Exception, doing: str, *, once: bool = False) -> AdapterError:
    import aiohttp

    if isinstance(error, ssl.SSLCertVerificationError):
        fix = "Check the kubeconfig's server and certificate authority."
        return Permanent("kubeconfig_invalid", "The API server's certificate could not be verified.", fix=fix)
    if isinstance(error, aiohttp.InvalidURL | aiohttp.NonHttpUrlClientError):
        return Permanent("kubeconfig_invalid", "The kubeconfig's server is not a URL.", fix="Use https://HOST:PORT.")
    if isinstance(error, aiohttp.ClientConnectorError):
        message = f"Could not connect to Kubernetes at {error.host}:{error.port} to {doing}."
        return Transient("scheduler_unreachable", message, fix=_CHECK_SERVER)
    message = f"Kubernetes gave no usable answer when asked to {doing} ({type(error).__name__})."
    return (OutcomeUnknown if once else Transient)("scheduler_unreachable", message, fix=_CHECK_SERVER)
