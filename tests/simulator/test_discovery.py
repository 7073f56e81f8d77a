"""The simulator's tables and replies, held against Google's discovery document."""

import json
import os
from pathlib import Path
from typing import Any, get_args

import pytest

from fleetmend.simulator import Fleet, Repair
from fleetmend.simulator.gce import contract
from fleetmend.simulator.gce.vm import MaintenanceReason, ProvisioningModel, ReservationMode, Status
from tests.simulator.support import REPORT, Google, eventually, settled

TYPES = {"string": str, "boolean": bool, "integer": int, "array": list, "object": dict}


@pytest.fixture(scope="module")
def discovery() -> Any:
    folder = os.environ.get("FLEETMEND_REFERENCE_DATA")
    if not folder:
        pytest.skip("set FLEETMEND_REFERENCE_DATA to the folder that holds Google's compute-v1-subset.json")
    return json.loads(Path(folder, "compute-v1-subset.json").read_text())


def described(discovery: Any, name: str) -> Any:
    resource, _, method = name.rpartition(".")
    resource = {"": "instances", "operations": "zoneOperations"}.get(resource, resource)
    return discovery["resources"][resource]["methods"][method]


def validate(discovery: Any, schema: Any, value: Any, where: str) -> None:
    schema = discovery["schemas"][schema["$ref"]] if "$ref" in schema else schema
    assert type(value) is TYPES[schema["type"]], where
    assert value in schema.get("enum", [value]), where
    if schema.get("format") in ("int64", "uint64"):
        assert 0 <= int(str(value)) < 2**64, where
    if where.endswith(".kind"):
        assert value == schema["default"], where
    if isinstance(value, list):
        assert value, f"{where} is empty, so Google would leave it out"
        for item in value:
            validate(discovery, schema["items"], item, f"{where}[]")
    if isinstance(value, dict):
        for key, item in value.items():
            inner = schema.get("properties", {}).get(key) or schema.get("additionalProperties")
            assert inner, f"{where}.{key} is not in the schema"
            validate(discovery, inner, item, f"{where}.{key}")


@pytest.mark.parametrize("method", contract.METHODS.values(), ids=lambda method: method.name)
def test_method_has_googles_path_and_parameters(discovery: Any, method: contract.Method) -> None:
    theirs = described(discovery, method.name)
    parameters = theirs["parameters"].items()
    assert (method.verb, contract.PREFIX + method.path) == (
        theirs["httpMethod"],
        discovery["basePath"] + theirs.get("flatPath", theirs["path"]),
    )
    assert method.parameters == {name: p["type"] for name, p in parameters if p["location"] == "query"}
    patterns = {name: p["pattern"] for name, p in parameters if f"{{{name}}}" in method.path and "pattern" in p}
    assert patterns.items() <= contract.PATH_PATTERNS.items()


def test_tables_are_googles(discovery: Any) -> None:
    fields = {name: schema.get("properties") for name, schema in discovery["schemas"].items()}
    common = discovery["parameters"].items()
    reason = fields["InstancesReportHostAsFaultyRequestFaultReason"]
    modes = fields["ReservationAdvancedDeploymentControl"]["reservationOperationalMode"]["enum"]

    assert {name: p["type"] for name, p in common} == contract.COMMON_PARAMETERS
    assert {name: tuple(p["enum"]) for name, p in common if "enum" in p} == contract.PARAMETER_ENUMS
    assert set(fields["Instance"]) == contract.INSTANCE_FIELDS
    assert set(fields["Operation"]) == contract.OPERATION_FIELDS
    assert tuple(fields["InstancesReportHostAsFaultyRequest"]) == contract.REPORT_FIELDS
    assert tuple(reason) == contract.FAULT_REASON_FIELDS
    assert tuple(reason["behavior"]["enum"]) == contract.BEHAVIORS
    of_a_sub_block = fields["ReservationSubBlocksReportFaultyRequestFaultReason"]["behavior"]["enum"]
    assert tuple(of_a_sub_block) == contract.SUB_BLOCK_BEHAVIORS
    components = fields["ReservationSubBlocksReportFaultyRequest"]["failureComponent"]["enum"]
    assert tuple(components) == contract.FAILURE_COMPONENTS
    assert tuple(fields["Instance"]["status"]["enum"]) == get_args(Status)
    assert tuple(fields["Scheduling"]["provisioningModel"]["enum"]) == get_args(ProvisioningModel)
    assert tuple(fields["UpcomingMaintenance"]["maintenanceReasons"]["items"]["enum"]) == get_args(MaintenanceReason)
    assert set(get_args(ReservationMode)) < set(modes)


def test_every_kind_of_reply_fits_its_schema(discovery: Any, fleet: Fleet, google: Google) -> None:
    def call(name: str, query: str = "", body: Any = None, **names: str) -> Any:
        method = contract.METHODS[name]
        reply = google.http.request(method.verb, method.path.format(**google.here, **names) + query, json=body)
        validate(discovery, described(discovery, name)["response"], reply.raise_for_status().json(), name)
        return reply.json()

    call("operations.list")
    plain = fleet.add_vm("plain", labels={"a": "b"}, metadata={"c": "d"}, repair=Repair(stockouts=1))
    moved = fleet.add_vm("moved", automatic_restart=None)
    slow = fleet.add_vm("slow", reservation="ALL_CAPACITY")
    fleet.add_vm("pending", pending_repair="FAILURE_GPU_XID", instance_group="zonal")
    fleet.add_vm("far", zone="europe-west4-b", reservation=None, local_ssds=0, show_host=False)

    call("instances.get", instance="pending")
    call("performMaintenance", instance="pending")
    call("reportHostAsFaulty", body=REPORT, instance="slow")
    report = call("reportHostAsFaulty", "?requestId=3f0c7a52-6d0e-4a57-9b1c-0d6f5e8a2c41", REPORT, instance="moved")
    call("operations.wait", operation=report["name"])
    call("reset", instance="plain")
    call("stop", "?discardLocalSsd=true", instance="plain")
    eventually(lambda: (plain.status, slow.status) == ("TERMINATED", "REPAIRING"))
    start = call("start", instance="plain")
    eventually(lambda: "error" in call("operations.get", operation=start["id"]))
    settled(moved)
    for reservation in ("managed-block", "all-capacity-block"):
        call("reservations.get", reservation=reservation)
    consumed = call("instances.get", instance="moved")["resourceStatus"]["reservationConsumptionInfo"]
    ids = consumed["consumedReservationSubBlock"].split("/")[5::2]
    names = dict(zip(("reservationsId", "reservationBlocksId", "reservationSubBlock"), ids, strict=True))
    call("reservationSubBlocks.get", **names)
    body = REPORT | {"failureComponent": "NVLINK_SWITCH", "faultReasons": [{"behavior": "SWITCH_FAILURE"}]}
    call(contract.REPORT_SUB_BLOCK, body=body, **names)
    for name in ("instances.list", "instances.aggregatedList", "operations.list"):
        call(name)
        call(name, "?maxResults=1")

    assert {request.method for request in fleet.requests()} == set(contract.METHODS)
