"""The switches that spoil requests, and the record that is kept of them."""

from pathlib import Path

import pytest
import requests
from google.api_core.exceptions import GoogleAPICallError

from fleetmend.simulator import Fleet, Repair
from tests.simulator.support import Google, eventually

METHOD = "reportHostAsFaulty"


def test_dropped_request_has_no_effect_and_dropped_reply_has(fleet: Fleet, google: Google) -> None:
    vm = fleet.add_vm("gpu-1", repair=Repair(paused=True))
    fleet.drop_request_to(METHOD)
    fleet.drop_reply_to(METHOD)

    for reports in (0, 1):
        with pytest.raises(requests.ConnectionError):
            google.report(vm)
        assert len(vm.reported_hosts) == reports
    google.report(vm)

    assert [(r.target, r.status) for r in fleet.writes()] == [(vm.id, None), (vm.id, None), (vm.id, 200)]
    assert fleet.writes()[0].body["disruptionSchedule"] == "IMMEDIATE"


def test_slow_reply_takes_effect_and_holds_up_nothing(fleet: Fleet, google: Google) -> None:
    vm = fleet.add_vm("gpu-1")
    fleet.delay_reply_to(METHOD, 3600)

    with pytest.raises(requests.ReadTimeout):
        google.report(vm, timeout=0.1)

    eventually(lambda: vm.reported_hosts)
    assert google.get(vm).name == "gpu-1"


@pytest.mark.parametrize(
    ("error", "status", "reason"),
    [
        (403, 403, "forbidden"),
        (429, 429, "rateLimitExceeded"),
        (503, 503, "backendError"),
        ("quota", 403, "rateLimitExceeded"),
        ("RATE_LIMIT_EXCEEDED", 403, "RATE_LIMIT_EXCEEDED"),
        ("MACHINE_TYPE_NOT_SUPPORTED", 400, "MACHINE_TYPE_NOT_SUPPORTED"),
    ],
)
def test_failure_is_answered_once(fleet: Fleet, google: Google, error: int | str, status: int, reason: str) -> None:
    vm = fleet.add_vm("gpu-1")
    fleet.fail(METHOD, error)

    with pytest.raises(GoogleAPICallError) as raised:
        google.report(vm)

    assert (raised.value.code, raised.value.errors[0]["reason"]) == (status, reason)
    assert ("per minute" in raised.value.message) == (error == "quota")
    assert vm.reported_hosts == []
    google.report(vm)


def test_failure_can_follow_the_effect_and_last_until_cleared(fleet: Fleet, google: Google) -> None:
    vm = fleet.add_vm("gpu-1", repair=Repair(paused=True))
    fleet.fail(METHOD, 500, times=None, after_effect=True)
    for _ in range(2):
        with pytest.raises(GoogleAPICallError):
            google.report(vm)

    fleet.clear_faults()
    google.report(vm)

    assert len(vm.reported_hosts) == 3


def test_callbacks_run_around_the_effect_and_may_use_the_api(fleet: Fleet, google: Google) -> None:
    vm = fleet.add_vm("gpu-1")
    seen: list[object] = []
    fleet.on_request(METHOD, lambda request: seen.append((request.target, len(vm.reported_hosts))))
    fleet.on_request(METHOD, lambda: seen.append(google.listed()), after_effect=False)

    google.report(vm)

    assert seen == [[], (vm.id, 1)]
    counts = google.http.get(f"{fleet.endpoint}/simulator/requests").json()
    assert counts == {METHOD: 1, "operations.list": 1}


def test_callbacks_error_is_raised_when_the_fleet_closes(tmp_path: Path) -> None:
    def use(fleet: Fleet) -> None:
        fleet.on_request("instances.get", lambda: 1 / 0)
        google = Google(fleet)
        google.get(fleet.add_vm("gpu-1"))
        google.close()

    with pytest.raises(ZeroDivisionError), Fleet(tmp_path) as fleet:
        use(fleet)


def test_misspelt_switch_is_an_error_rather_than_a_test_that_proves_nothing(fleet: Fleet) -> None:
    with pytest.raises(ValueError, match=METHOD):
        fleet.requests("report")
    with pytest.raises(ValueError, match=METHOD):
        fleet.drop_reply_to("report")
    with pytest.raises(ValueError, match="RATE_LIMIT_EXCEEDED"):
        fleet.fail(METHOD, "RATE_LIMIT")
