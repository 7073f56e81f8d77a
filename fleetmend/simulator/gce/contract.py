"""What Compute Engine v1 accepts: its methods, parameters and request bodies.

Tests hold these tables against Google's discovery document.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from fleetmend.simulator.gce.errors import ApiError, documented, invalid

PREFIX = "/compute/v1/"

NAME = "[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?"
NAME_OR_ID = f"{NAME}|[1-9][0-9]{{0,19}}"
PROJECT = rf"(?:(?:[-a-z0-9]{{1,63}}\.)*(?:{NAME}):)?(?:[0-9]{{1,19}}|(?:[a-z0-9](?:[-a-z0-9]{{0,61}}[a-z0-9])?))"
PATH_PATTERNS = {
    "project": PROJECT,
    "zone": NAME,
    "instance": NAME_OR_ID,
    "resource": NAME_OR_ID,
    "operation": NAME_OR_ID,
    "reservation": NAME_OR_ID,
    "reservationsId": NAME_OR_ID,
    "reservationBlocksId": NAME_OR_ID,
    "reservationSubBlock": NAME_OR_ID,
}

COMMON_PARAMETERS = {"prettyPrint": "boolean"} | dict.fromkeys(
    ("$.xgafv", "access_token", "alt", "callback", "fields", "key", "oauth_token", "quotaUser",
     "uploadType", "upload_protocol", "userIp"),
    "string",
)  # fmt: skip
PARAMETER_ENUMS = {"$.xgafv": ("1", "2"), "alt": ("json", "media", "proto")}

BEHAVIORS = (
    "BEHAVIOR_UNSPECIFIED",
    "CHIP_ERROR",
    "PERFORMANCE",
    "SILENT_DATA_CORRUPTION",
    "UNRECOVERABLE_GPU_ERROR",
)
REPORT_FIELDS = ("disruptionSchedule", "faultReasons")
FAULT_REASON_FIELDS = ("behavior", "description")
SUB_BLOCK_BEHAVIORS = (
    "FAULT_BEHAVIOR_UNSPECIFIED",
    "GPU_ERROR",
    "NVSWITCH_FAULT_CONTROLLER_ERROR",
    "NVSWITCH_FAULT_DEGRADED_BANDWIDTH",
    "NVSWITCH_FAULT_SWITCH_ERROR",
    "PERFORMANCE",
    "SILENT_DATA_CORRUPTION",
    "SWITCH_FAILURE",
)
FAILURE_COMPONENTS = ("FAILURE_COMPONENT_UNSPECIFIED", "MULTIPLE_FAULTY_HOSTS", "NVLINK_SWITCH")
REPORT_SUB_BLOCK = "reservationSubBlocks.reportFaulty"

INSTANCE_FIELDS = frozenset(
    """advancedMachineFeatures canIpForward confidentialInstanceConfig cpuPlatform creationTimestamp
    deletionProtection description disks displayDevice fingerprint guestAccelerators hostname id
    instanceEncryptionKey keyRevocationActionType kind labelFingerprint labels lastStartTimestamp
    lastStopTimestamp lastSuspendedTimestamp localSsdEncryptionMode machineType metadata minCpuPlatform name
    networkInterfaces networkPerformanceConfig params privateIpv6GoogleAccess reservationAffinity
    resourcePolicies resourceStatus satisfiesPzi satisfiesPzs scheduling selfLink serviceAccounts
    shieldedInstanceConfig shieldedInstanceIntegrityPolicy sourceMachineImage sourceMachineImageEncryptionKey
    startRestricted status statusMessage tags workloadIdentityConfig zone""".split()  # noqa: SIM905
)
OPERATION_FIELDS = frozenset(
    """clientOperationId creationTimestamp description endTime error getHealthOperationMetadata
    getVersionOperationMetadata httpErrorMessage httpErrorStatusCode id insertTime
    instancesBulkInsertOperationMetadata kind name operationGroupId operationType progress region selfLink
    setCommonInstanceMetadataOperationMetadata startTime status statusMessage targetId targetLink user
    warnings zone""".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Method:
    name: str
    verb: str
    path: str
    permission: str
    parameters: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def route(self) -> re.Pattern[str]:
        return re.compile(PREFIX + re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", self.path))

    @property
    def writes(self) -> bool:
        return "requestId" in self.parameters


_ZONE = "projects/{project}/zones/{zone}"
_VM = _ZONE + "/instances/{instance}"
_OPERATION = _ZONE + "/operations/{operation}"
_BLOCK = _ZONE + "/reservations/{reservationsId}/reservationBlocks/{reservationBlocksId}"
_SUB_BLOCK = _BLOCK + "/reservationSubBlocks/{reservationSubBlock}"
_LIST = {"filter": "string", "maxResults": "integer", "orderBy": "string", "pageToken": "string"}
_AGGREGATED = _LIST | {"includeAllScopes": "boolean", "serviceProjectNumber": "string"}
_WRITE = {"requestId": "string"}
_STOP = _WRITE | {"discardLocalSsd": "boolean", "noGracefulShutdown": "boolean"}

METHODS = {
    method.name: method
    for method in (
        Method("instances.get", "GET", _VM, "compute.instances.get"),
        Method("instances.list", "GET", f"{_ZONE}/instances", "compute.instances.list", _LIST),
        Method(
            "instances.aggregatedList",
            "GET",
            "projects/{project}/aggregated/instances",
            "compute.instances.list",
            _AGGREGATED,
        ),
        Method("start", "POST", f"{_VM}/start", "compute.instances.start", _WRITE),
        Method("stop", "POST", f"{_VM}/stop", "compute.instances.stop", _STOP),
        Method("reset", "POST", f"{_VM}/reset", "compute.instances.reset", _WRITE),
        Method("reportHostAsFaulty", "POST", f"{_VM}/reportHostAsFaulty", "compute.instances.update", _WRITE),
        Method(
            "performMaintenance",
            "POST",
            f"{_VM}/performMaintenance",
            "compute.instances.performMaintenance",
            _WRITE,
        ),
        Method("operations.get", "GET", _OPERATION, "compute.zoneOperations.get"),
        Method("operations.list", "GET", f"{_ZONE}/operations", "compute.zoneOperations.list", _LIST),
        Method("operations.wait", "POST", f"{_OPERATION}/wait", "compute.zoneOperations.get"),
        Method("reservations.get", "GET", _ZONE + "/reservations/{reservation}", "compute.reservations.get"),
        Method("reservationSubBlocks.get", "GET", _SUB_BLOCK, "compute.reservationSubBlocks.get", {"view": "string"}),
        Method(REPORT_SUB_BLOCK, "POST", f"{_SUB_BLOCK}/reportFaulty", f"compute.{REPORT_SUB_BLOCK}", _WRITE),
    )
}

TEST_PERMISSIONS = Method(
    "instances.testIamPermissions", "POST", _ZONE + "/instances/{resource}/testIamPermissions", "compute.instances.list"
)
GUEST_ATTRIBUTES = Method(
    "instances.getGuestAttributes",
    "GET",
    f"{_VM}/getGuestAttributes",
    "compute.instances.getGuestAttributes",
    {"queryPath": "string", "variableKey": "string"},
)
BY_LIBRARY = (TEST_PERMISSIONS, GUEST_ATTRIBUTES)
"""Apart from METHODS, since tests hold them against Google's library instead."""

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


OTHER_APIS = {
    ("POST", "/v2/entries:list"): "entries.list",
    ("GET", "/prometheus/api/v1/query"): "prometheus.query",
    ("POST", "/prometheus/api/v1/query"): "prometheus.query",
    ("GET", "/prometheus/api/v1/query_range"): "prometheus.query_range",
    ("POST", "/prometheus/api/v1/query_range"): "prometheus.query_range",
}
"""The methods that are not Compute Engine's, by verb and path. Each checks its own requests."""


def check_method_name(name: str) -> str:
    names = dict.fromkeys([*METHODS, *(method.name for method in BY_LIBRARY), *OTHER_APIS.values()])
    if name not in names:
        raise ValueError(f"{name!r} is not one of {', '.join(names)}")
    return name


def route(verb: str, path: str) -> tuple[Method | None, dict[str, str]]:
    for method in (*METHODS.values(), *BY_LIBRARY):
        if method.verb == verb and (match := method.route.fullmatch(path)):
            return method, match.groupdict()
    return None, {}


def check(method: Method, names: Mapping[str, str], query: Mapping[str, str], body: Any) -> None:
    for name, value in names.items():
        if not re.fullmatch(PATH_PATTERNS[name], value):
            raise invalid(name, value, f"Must be a match of regex '{PATH_PATTERNS[name]}'")
    for name, value in query.items():
        _check_parameter(method, name, value)
    if query.get("filter") and query.get("orderBy") and method.name != "instances.aggregatedList":
        raise invalid("orderBy", query["orderBy"], "A list filter and a sort order cannot both be specified.")
    if method.name == "reportHostAsFaulty":
        _check_report({} if body is None else body, REPORT_FIELDS, BEHAVIORS)
    elif method.name == REPORT_SUB_BLOCK:
        _check_report({} if body is None else body, (*REPORT_FIELDS, "failureComponent"), SUB_BLOCK_BEHAVIORS)
        if (component := body.get("failureComponent", "")) not in FAILURE_COMPONENTS[1:]:
            raise invalid("resource.failureComponent", component, "It is required.")
    elif method is TEST_PERMISSIONS:
        _check_permissions({} if body is None else body)
    elif body is not None:
        _check_fields(body, (), "resource")


def _check_parameter(method: Method, name: str, value: str) -> None:
    kind = method.parameters.get(name) or COMMON_PARAMETERS.get(name)
    if kind is None and name != "$apiVersion":  # the query form of the X-Goog-Api-Version header
        raise ApiError(400, "invalid", f'Unknown name "{name}": Cannot bind query parameter.')
    if kind == "boolean" and value not in ("true", "false"):
        raise invalid(name, value, "Must be true or false.")
    if name == "maxResults" and not (re.fullmatch("[0-9]{1,3}", value) and int(value) <= 500):
        raise invalid(name, value, "Must be a whole number from 0 to 500.")
    if value not in PARAMETER_ENUMS.get(name, (value,)):
        raise invalid(name, value, f"Must be one of {', '.join(PARAMETER_ENUMS[name])}.")
    if name == "requestId" and not (_UUID.fullmatch(value) and value.strip("0-")):
        raise invalid(name, value, "Must be a valid UUID other than the zero UUID.")
    # Valid at Google, but ignoring them would hand a client a reply that it did not ask for.
    if name in ("fields", "callback") or (name == "alt" and value != "json"):
        raise ApiError(501, "notImplemented", f"The simulator does not implement {name}={value}.")


def _check_fields(value: Any, known: tuple[str, ...], where: str) -> None:
    if not isinstance(value, dict):
        raise ApiError(400, "parseError", f"Invalid JSON payload received. Expected an object at '{where}'.")
    for name in value:
        if name not in known:
            message = f"Invalid JSON payload received. Unknown name \"{name}\" at '{where}': Cannot find field."
            raise ApiError(400, "invalid", message)


def _check_permissions(body: Any) -> None:
    _check_fields(body, ("permissions",), "resource")
    asked = body.get("permissions", [])
    if not isinstance(asked, list):
        raise invalid("resource.permissions", asked, "Must be a list.")
    # Google documents only that wildcards are refused. Refusing all that no method here needs on a VM is stricter.
    on_a_vm = {method.permission for method in (*METHODS.values(), *BY_LIBRARY) if method.path.startswith(_VM)}
    for permission in asked:
        if not isinstance(permission, str) or permission not in on_a_vm:
            raise invalid("resource.permissions", permission, "It is not valid for this resource.")


def _check_report(body: Any, fields: tuple[str, ...], behaviors: tuple[str, ...]) -> None:
    _check_fields(body, fields, "resource")
    reasons = body.get("faultReasons", [])
    if not isinstance(reasons, list):
        raise invalid("resource.faultReasons", reasons, "Must be a list.")
    for index, reason in enumerate(reasons):
        where = f"resource.faultReasons[{index}]"
        _check_fields(reason, FAULT_REASON_FIELDS, where)
        if reason.get("behavior", behaviors[0]) not in behaviors:
            raise invalid(f"{where}.behavior", reason["behavior"], f"Must be one of {', '.join(behaviors)}.")
        if not isinstance(reason.get("description", ""), str):
            raise invalid(f"{where}.description", reason["description"], "Must be a string.")
    if (schedule := body.get("disruptionSchedule", "")) != "IMMEDIATE":
        raise invalid("resource.disruptionSchedule", schedule, "It is required, and must be IMMEDIATE.")
    if not reasons:
        raise documented("FAULT_REASONS_EMPTY_SHOULD_BE_SPECIFIED")
