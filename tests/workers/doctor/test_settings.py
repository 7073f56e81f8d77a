import asyncio

import pytest

from fleetmend.config.alerts import Route
from fleetmend.diagnosis.alerts.overlap import shadowed
from fleetmend.workers.doctor.checks import collect, ok
from tests.activities.notify.conftest import inbox as inbox


@pytest.mark.parametrize(
    ("matches", "expected"),
    [
        ([{"a": "X"}, {"A": "x", "b": "y"}], {1: [0]}),
        ([{"a": "x", "b": "y"}, {"a": "x"}], {}),
        ([{"a": "Gpu*"}, {"a": ["GpuXid*", "Gpu[AB]?"]}], {1: [0]}),
        ([{"a": "GpuXid*"}, {"a": "Gpu*"}], {}),
        ([{"a": "Gpu?"}, {"a": "Gpu*"}], {}),
        ([{"a": "*b*"}, {"a": "x[ab]"}], {}),
        ([{"a": "7?"}, {"a": 79}], {1: [0]}),
        ([{"a": "x"}, {"a": "y"}, {"a": ["x", "y"]}], {2: [0, 1]}),
        ([{"a": "x"}, {"a": ["x", "y"]}], {}),
        ([{"a": "x", "b": "*"}, {"a": "x"}], {}),
    ],
)
def test_route_is_shadowed_only_if_no_alert_can_reach_it(matches, expected):
    assert shadowed([Route(match=match, runbook="any") for match in matches]) == expected


async def test_bad_route_and_schedule_are_both_named(doctor, fleet):
    routes = [{"match": {"a": "x*"}, "runbook": "triage-gpu-fault"}, {"match": {"a": "xy"}, "runbook": "triage-gpu"}]

    report = await doctor(fleet.pool_config(), routes=routes, schedules={"s": {"runbook": "nope", "every": "1h"}})

    assert report["routes"].status == report["schedules"].status == "failed"
    assert "routes.1.runbook" in report["routes"].summary
    assert "schedules.s.runbook" in report["schedules"].summary
    assert report["routes.order"].fix == "Move it above routes.0, or remove it."
    assert report["routes.matched"].status == "unchecked"


async def test_channels_are_judged_without_a_message_or_a_shown_url(doctor, inbox, tmp_path):
    channels = [{"webhook": inbox.url}, {"apprise": "nosuch://hunter2"}, {"webhook_file": tmp_path / "missing"}]

    report = await doctor(notify=channels)

    assert [check.status for check in report.all("notify")] == ["ok", "failed", "failed"]
    assert report["notify.delivery"].status == "unchecked"
    assert inbox.messages == []
    assert "hunter2" not in str(report.checks)
    assert inbox.url not in str(report.checks)


@pytest.mark.parametrize(
    ("gateway", "key"),
    [
        ({"callers": {"ops": {"token_file": "hunter2"}}}, "gateway.callers.ops"),
        ({"tls": {"cert_file": "/dev/null", "key_file": "/dev/null"}}, "gateway.tls.cert_file"),
    ],
)
async def test_gateways_files_are_checked_except_for_a_site(doctor, gateway, key):
    check = (await doctor(gateway=gateway))["gateway"]

    assert check.status == "failed"
    assert key in check.summary
    assert "hunter2" not in str(check)
    assert not (await doctor(gateway=gateway, options={"sites": ["default"]})).all("gateway")


@pytest.mark.parametrize(
    ("keys", "name"),
    [
        ({"mode": "auto"}, "config"),
        ({"state_dir": "/dev/null/state"}, "temporal"),
        ({"temporal": {"binary": "/nonexistent"}}, "temporal"),
    ],
)
async def test_what_would_stop_serve_fails(doctor, keys, name):
    assert (await doctor(**keys))[name].status == "failed"


async def test_check_that_hangs_or_breaks_keeps_what_it_found():
    async def hanging():
        yield ok("first", "Fine.")
        await asyncio.Event().wait()

    async def breaking():
        yield ok("first", "Fine.")
        raise KeyError("hunter2")

    hung, broke = await collect("x", hanging(), 0.01), await collect("x", breaking(), 60)

    assert [check.status for check in hung + broke] == ["ok", "failed", "ok", "unchecked"]
    assert "hunter2" not in str(broke)
