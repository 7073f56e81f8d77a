"""From a gRPC status to our errors."""

import re

from fleetmend.activities.errors import AdapterError, Denied, OutcomeUnknown, Permanent, Transient
from fleetmend.activities.providers.nico.digests import bounded
from fleetmend.activities.providers.nico.endpoint import Endpoint

CHECK_NETWORK = "Check the address, and the worker's route to it."
_READ_ITS_LOG = "Read the log of NICo's API server."

# NICo gives these before it changes anything.
_REFUSALS = {
    "NOT_FOUND": "not_found",
    "INVALID_ARGUMENT": "nico_refused",
    "FAILED_PRECONDITION": "nico_refused",
    "ALREADY_EXISTS": "nico_refused",
}

# gRPC has one code for every failed connection, so only its text tells them apart. The first match wins.
_HANDSHAKES = (
    (
        r"CERTIFICATE_VERIFY_FAILED.*(has expired|not yet valid)",
        "server_certificate_expired",
        "has a certificate that has expired or is not valid yet",
        "Have NICo's server certificate renewed, or check the worker's clock.",
    ),
    (
        r"CERTIFICATE_VERIFY_FAILED",
        "untrusted_server",
        "has a certificate that the CA in use does not vouch for",
        "Set nico.ca_file (for the admin CLI, ROOT_CA_PATH) to the site's root CA.",
    ),
    (
        r"Hostname Verification|is not in peer certificate",
        "wrong_server_name",
        "has a certificate for another name",
        "Use the name in its certificate as the address, or as nico.server_name.",
    ),
    (
        r"WRONG_VERSION_NUMBER",
        "not_tls",
        "does not speak TLS",
        "Check the port. If the site does listen without TLS, set nico.plaintext.",
    ),
    (
        r"ALERT_(UNKNOWN_CA|BAD_CERTIFICATE|CERTIFICATE_)",
        "certificate_refused",
        "did not accept the client certificate",
        "Use an admin's certificate from a CA that the site trusts.",
    ),
)


def translate(code: str, details: str, method: str, endpoint: Endpoint, *, once: bool) -> AdapterError:
    said = bounded(details, 400).rstrip(".")
    answered = f"NICo answered {method} with {code}: {said}."
    if code in ("PERMISSION_DENIED", "UNAUTHENTICATED"):
        return _not_an_admin(method, endpoint)
    if code == "UNIMPLEMENTED":
        return older_site(method)
    if code in _REFUSALS:
        return Permanent(_REFUSALS[code], answered, fix="Look at the object with nico-admin-cli.")
    if code == "INTERNAL" and details.startswith("failed to decode Protobuf message"):
        # NICo parses ids as it decodes a request, and calls a bad one its own fault.
        return Permanent("malformed_id", answered, fix="Check the id against what nico-admin-cli prints.")
    unsure = OutcomeUnknown if once else Transient
    if code == "DEADLINE_EXCEEDED":
        return unsure("nico_timeout", f"NICo at {endpoint} did not answer {method} in time.", fix=CHECK_NETWORK)
    if code != "UNAVAILABLE":
        return unsure("nico_error", answered, fix=_READ_ITS_LOG)
    if once:
        return OutcomeUnknown("nico_unreachable", f"NICo's answer to {method} was lost: {said}.", fix=CHECK_NETWORK)
    return _no_connection(details, endpoint)


def _no_connection(details: str, endpoint: Endpoint) -> AdapterError:
    for pattern, reason, problem, fix in _HANDSHAKES:
        if re.search(pattern, details):
            return Denied(reason, f"NICo at {endpoint} {problem}.", fix=fix)
    cause = bounded(details.rpartition("last error: ")[2], 300).rstrip(".")
    fix = CHECK_NETWORK
    if re.search(r"(?i)socket closed|reset by peer|broken pipe|end of tcp stream|http/?2|handshake", details):
        # A server that is restarting hangs up in the same way, so this stays worth a retry.
        fix = (
            "If NICo is up, it probably expects TLS: in place of nico.plaintext, set ca_file, cert_file and key_file."
            if endpoint.plaintext
            else "If NICo is up, check that it listens with TLS there, and trusts the CA of the client certificate."
        )
    return Transient("nico_unreachable", f"Cannot reach NICo at {endpoint} ({cause}).", fix=fix)


def _not_an_admin(method: str, endpoint: Endpoint) -> Denied:
    who = f"the certificate {endpoint.cert_file}" if endpoint.cert_file else "a caller with no certificate"
    fix = "Use a certificate that nico-admin-cli works with. A service's or a machine's is not enough."
    return Denied("not_an_admin", f"NICo refused {method} (403): it does not take {who} for an admin.", fix=fix)


def older_site(lacks: str) -> Permanent:
    return Permanent("older_site", f"This site's NICo is too old to have {lacks}.", fix="Upgrade NICo.")


def forbidden(method: str) -> Denied:
    message = f"NICo lets this certificate list machines, but refused it {method} (403)."
    return Denied("permission_denied", message, fix=f"Allow {method} for it in the site's access policy.")
