"""What the API refuses, how it lists, and how it remembers operations."""

import uuid
from datetime import UTC, datetime, timedelta
from typing import Any

import pytest
from google.api_core.exceptions import BadRequest, NotFound

from fleetmend.simulator import Fleet, Repair
from tests.simulator.support import REPORT, Google, eventually


@pytest.mark.parametrize(
    ("call", "body", "status", "named"),
    [
        ("POST instances/gpu-1/reportHostAsFaulty?colour=red", REPORT, 400, "colour"),
        ("POST instances/gpu-1/reportHostAsFaulty?requestId=7", REPORT, 400, "requestId"),
        (f"POST instances/gpu-1/reportHostAsFaulty?requestId={uuid.UUID(int=0)}", REPORT, 400, "requestId"),
        ("POST instances/gpu-1/reportHostAsFaulty", None, 400, "disruptionSchedule"),
        ("POST instances/gpu-1/reportHostAsFaulty", [], 400, "object"),
        ("POST instances/gpu-1/reportHostAsFaulty", REPORT | {"disruptionSchedule": "FUTURE"}, 400, "FUTURE"),
        ("POST instances/gpu-1/reportHostAsFaulty", REPORT | {"faultReasons": []}, 400, "REASONS_EMPTY"),
        ("POST instances/gpu-1/reportHostAsFaulty", REPORT | {"actionHint": "X"}, 400, "actionHint"),
        (
            "POST instances/gpu-1/reportHostAsFaulty",
            {"faultReasons": [{"behavior": "STRAGGLER"}]},
            400,
            "STRAG",
        ),
        ("POST instance/gpu-1/reportHostAsFaulty", REPORT, 404, "not a method"),
        ("POST instances/gpu-1/stop", None, 400, "discardLocalSsd"),
        ("POST instances/gpu-1/stop?discardLocalSsd=yes", None, 400, "discardLocalSsd"),
        ("POST instances/gpu-1/start", {"force": True}, 400, "force"),
        ("GET instances/GPU_1", None, 400, "regex"),
        ("GET instances/gpu-2", None, 404, "gpu-2"),
        ("GET instances/gpu-1?fields=name", None, 501, "fields"),
        ("GET reservations/other", None, 404, "other"),
        ("GET operations?filter=name%3Da&orderBy=name", None, 400, "orderBy"),
        ("GET operations?orderBy=insertTime", None, 400, "orderBy"),
        ("GET operations?maxResults=501", None, 400, "maxResults"),
        ("GET operations?pageToken=x", None, 400, "pageToken"),
    ],
)
def test_bad_request_gets_googles_envelope_and_no_effect(
    fleet: Fleet, google: Google, call: str, body: Any, status: int, named: str
) -> None:
    fleet.add_vm("gpu-1")
    verb, path = call.split()

    reply = google.http.request(verb, f"{google.zone}/{path}", json=body)

    error = reply.json()["error"]
    assert reply.status_code == error["code"] == fleet.requests()[0].status == status
    assert named in error["message"]
    assert set(error["errors"][0]) == {"message", "domain", "reason"}
    assert fleet.operations() == []


@pytest.mark.parametrize(
    ("expression", "names"),
    [
        ("", "a b c"),
        ("name = a", "a"),
        ("name != a", "b c"),
        ("name > a", "b c"),
        ('(name = "b") AND (status = "RUNNING")', "b"),
        ("(name = b) (status = TERMINATED)", ""),
        ("(name = a) OR (name = c) AND (status = RUNNING)", "a"),
        ("scheduling.automaticRestart = false", "b"),
        ("labels.owner:*", "a"),
        ("selfLink eq .*/instances/(a|b)", "a b"),
        ("name eq '.'", "a b c"),
        ("selfLink eq instances", ""),
        ('(name ne a) (status eq "RUN.*")', "b"),
    ],
)
def test_filter_selects(fleet: Fleet, google: Google, expression: str, names: str) -> None:
    fleet.add_vm("c", status="TERMINATED")
    fleet.add_vm("a", labels={"owner": "ml"})
    fleet.add_vm("b", automatic_restart=False)
    found = google.instances.list(request=google.here | {"filter": expression})
    assert [instance.name for instance in found] == names.split()


@pytest.mark.parametrize(
    "expression",
    [
        "name",
        "name == a",
        "(name = a",
        "(name = a) AND",
        "(name = a) (name eq a)",
        "items.name:a",
        "name eq [",
    ],
)
def test_malformed_filter_is_refused(google: Google, expression: str) -> None:
    with pytest.raises(BadRequest, match="filter"):
        google.listed(filter=expression)


def test_operations_are_found_by_target_and_sorted_by_name(fleet: Fleet, google: Google) -> None:
    assert "items" not in google.http.get(f"{google.zone}/operations").json()
    vm = fleet.add_vm("gpu-1")
    fleet.migrate(vm)
    fleet.stop(vm)
    fleet.stop(fleet.add_vm("gpu-2"))

    by_name = google.listed(filter=f"targetId = {vm.id}")
    newest_first = google.listed(order_by="creationTimestamp desc", max_results=1)

    assert [op.name.partition("-")[0] for op in by_name] == ["operation", "systemevent"]
    assert [op.name for op in newest_first] == [op["name"] for op in reversed(fleet.operations())]


def test_pages_include_an_empty_one_and_lose_nothing(fleet: Fleet, google: Google) -> None:
    for number in range(3):
        fleet.add_vm(f"gpu-{number}")
    far = fleet.add_vm("far", zone="europe-west4-b")
    fleet.page_size = 2

    pages = google.instances.list(**google.here).pages
    scopes = google.instances.aggregated_list(request={"project": fleet.project, "filter": f"id = {far.id}"})

    assert [len(page.items) for page in pages] == [0, 2, 1]
    assert [(scope, i.name) for scope, found in scopes for i in found.instances] == [("zones/europe-west4-b", "far")]


def test_ids_are_large_and_times_are_pacific(fleet: Fleet, google: Google) -> None:
    instances = [google.get(fleet.add_vm(name)) for name in ("a", "b")]
    started = datetime.fromisoformat(instances[0].last_start_timestamp)

    assert sorted(instance.id > 2**63 for instance in instances) == [False, True]
    assert started.utcoffset() in (timedelta(hours=-7), timedelta(hours=-8))
    assert abs(datetime.now(UTC) - timedelta(days=1) - started) < timedelta(minutes=5)


@pytest.mark.parametrize("ignored", [False, True])
def test_repeated_request_id_gives_one_operation_unless_ignored(fleet: Fleet, google: Google, ignored: bool) -> None:
    vm, request_id = fleet.add_vm("gpu-1", repair=Repair(paused=True)), str(uuid.uuid4())
    fleet.ignore_request_id = ignored

    names = {google.report(vm, request_id=request_id).name for _ in range(2)}

    assert len(names) == len(vm.reported_hosts) == 1 + ignored
    assert {op.name for op in google.listed(filter=f'clientOperationId = "{request_id}"')} == names


def test_expired_operation_is_forgotten_with_its_request_id(fleet: Fleet, google: Google) -> None:
    vm, request_id = fleet.add_vm("gpu-1", repair=Repair(path="nothing")), str(uuid.uuid4())
    operation = google.done(google.report(vm, request_id=request_id))
    assert google.report(vm, request_id=request_id).name == operation.name

    fleet.operation_retention = timedelta(minutes=1)
    eventually(lambda: not google.listed())

    with pytest.raises(NotFound):
        google.look(operation)
    assert google.report(vm, request_id=request_id).name != operation.name
    assert len(fleet.operations("reportHostAsFaulty")) == 2


def test_lagging_list_omits_an_operation_that_get_finds(fleet: Fleet, google: Google) -> None:
    fleet.operation_list_lag = 600
    operation = google.report(fleet.add_vm("gpu-1"))
    assert (google.listed(), google.look(operation).name) == ([], operation.name)

    fleet.operation_list_lag = 0.01
    eventually(google.listed)
