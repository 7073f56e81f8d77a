"""What the client does when NICo refuses, fails or goes away."""

import asyncio
from datetime import UTC, datetime

import pytest

from fleetmend.activities.errors import Denied, OutcomeUnknown, Permanent, Transient
from fleetmend.activities.providers.nico.channel import READS, WRITES, GrpcChannel
from fleetmend.config.nico import NicoSettings
from fleetmend.nico_schema import METHODS
from tests.activities.providers.nico.scripted import INSTANCE, MACHINE, Status, failure, soon

FORBIDDEN = Status("PERMISSION_DENIED", "Received http2 header with status: 403")
ONCE = {"power_cycle": MACHINE, "validate": MACHINE, "release": INSTANCE}


def power_actions(script):
    return [request.get("action", "On") for request in script.requests("AdminPowerControl")]


def test_the_allow_list_has_five_writes_and_otherwise_only_reads():
    assert sorted(WRITES) == [
        "AdminPowerControl",
        "InsertMachineHealthReport",
        "OnDemandMachineValidation",
        "ReleaseInstance",
        "RemoveMachineHealthReport",
    ]
    relays = {"UfmBrowse", "NmxcBrowse", "NmxmBrowse"}
    assert all(method.startswith(("Find", "List", "Get", "Version")) for method in READS - relays)
    assert set(METHODS) == READS | WRITES


@pytest.mark.parametrize("method", ["AdminForceDeleteMachine", "Version/../AdminForceDeleteMachine", *sorted(WRITES)])
async def test_call_sends_only_reads(script, client, method):
    await failure(client.call(method), Permanent, "method_not_allowed")

    assert script.heard == []


async def test_force_delete_is_not_sent_even_if_the_schema_gains_it(script, monkeypatch):
    monkeypatch.setitem(METHODS, "AdminForceDeleteMachine", METHODS["Version"])
    channel = GrpcChannel(NicoSettings(address=script.address, plaintext=True), 20)

    await failure(channel.call("AdminForceDeleteMachine", {}), Permanent, "method_not_allowed")

    await channel.close()


async def test_someone_elses_health_report_is_neither_overwritten_nor_removed(script, client):
    await failure(client.hold(MACHINE, "maintenance", "ours now"), Permanent, "not_our_report")
    await failure(client.lift(MACHINE, "maintenance"), Permanent, "not_our_report")

    assert script.heard == []


@pytest.mark.parametrize(
    ("method", "is_admin", "kind", "reason"),
    [
        ("ListNVLinkDomainHealthReports", True, Permanent, "older_site"),
        ("ListNVLinkDomainHealthReports", False, Denied, "not_an_admin"),
        ("FindInstanceIds", True, Denied, "permission_denied"),
        ("FindInstanceIds", False, Denied, "not_an_admin"),
    ],
)
async def test_the_three_meanings_of_403_are_told_apart(script, client, method, is_admin, kind, reason):
    script |= {method: FORBIDDEN, "FindMachineIds": {} if is_admin else FORBIDDEN}

    await failure(client.call(method), kind, reason)


@pytest.mark.parametrize(
    ("reply", "kind", "reason"),
    [
        (Status("INTERNAL", "database\nerror " * 300), Transient, "nico_error"),
        (Status("INTERNAL", "failed to decode Protobuf message: Invalid machine id: x"), Permanent, "malformed_id"),
        (Status("UNIMPLEMENTED", ""), Permanent, "older_site"),
        (Status("INVALID_ARGUMENT", "no more than 0 IDs can be accepted"), Permanent, "nico_refused"),
        (b"\xff not protobuf", Transient, "nico_error"),
    ],
)
async def test_a_failed_read_is_one_short_line(script, client, reply, kind, reason):
    script["FindMachinesByIds"] = reply

    error = await failure(client.host(MACHINE), kind, reason)

    assert error.message.isprintable()
    assert len(error.message) < 500


async def test_a_failed_batch_fails_the_listing_instead_of_shortening_it(script, client):
    script["FindMachinesByIds"] = lambda asked: Status("INTERNAL", "") if {"id": "60"} in asked["machine_ids"] else {}

    await failure(anext(client.hosts(map(str, range(500)))), Transient, "nico_error")


@pytest.mark.parametrize("write", ONCE)
async def test_a_write_that_is_late_is_not_sent(script, client, write):
    await failure(getattr(client, write)(ONCE[write], datetime.now(UTC)), Transient, "send_late")

    assert script.heard == [("Version", {})]


@pytest.mark.parametrize("write", ONCE)
async def test_a_write_to_a_site_that_has_gone_down_certainly_had_no_effect(script, client, write):
    await client.host_ids()
    await script.stop()

    await failure(getattr(client, write)(ONCE[write], soon()), Transient, "nico_unreachable")


@pytest.mark.parametrize(
    ("code", "kind", "reason"),
    [
        ("INVALID_ARGUMENT", Permanent, "nico_refused"),
        ("NOT_FOUND", Permanent, "not_found"),
        ("PERMISSION_DENIED", Denied, "permission_denied"),
        ("INTERNAL", OutcomeUnknown, "nico_error"),
        ("CANCELLED", OutcomeUnknown, "nico_error"),
        ("UNAVAILABLE", OutcomeUnknown, "nico_unreachable"),
        ("DEADLINE_EXCEEDED", OutcomeUnknown, "nico_timeout"),
    ],
)
async def test_a_write_that_fails_is_sent_once_and_is_in_doubt_unless_refused(script, client, code, kind, reason):
    script["OnDemandMachineValidation"] = Status(code, "no")

    await failure(client.validate(MACHINE, soon()), kind, reason)

    assert len(script.requests("OnDemandMachineValidation")) == 1


async def test_a_power_off_that_is_refused_ends_the_cycle(script, client):
    script["AdminPowerControl"] = Status("NOT_FOUND", "machine not found")

    await failure(client.power_cycle(MACHINE, soon()), Permanent, "not_found")

    assert power_actions(script) == ["ForceOff"]


async def test_a_power_off_in_doubt_is_not_repeated_and_the_host_is_still_powered_on(script, client):
    script["AdminPowerControl"] = lambda asked: Status("UNAVAILABLE", "lost") if "action" in asked else {}

    await failure(client.power_cycle(MACHINE, soon()), OutcomeUnknown, "nico_unreachable")

    assert power_actions(script) == ["ForceOff", "On"]


async def test_a_host_that_will_not_power_on_is_said_to_be_left_off(script, client):
    script["AdminPowerControl"] = lambda asked: {} if "action" in asked else Status("INTERNAL", "BMC is busy")

    error = await failure(client.power_cycle(MACHINE, soon()), OutcomeUnknown, "left_off")

    assert "BMC is busy" in error.message
    assert power_actions(script) == ["ForceOff", "On", "On", "On"]


async def test_a_worker_that_shuts_down_during_a_power_cycle_powers_the_host_on_first(script, client):
    async def shut_down_at_power_off(asked):
        if "action" in asked:
            cycle.cancel()
        return {}

    script["AdminPowerControl"] = shut_down_at_power_off
    cycle = asyncio.create_task(client.power_cycle(MACHINE, soon()))

    with pytest.raises(asyncio.CancelledError):
        await cycle

    assert power_actions(script) == ["ForceOff", "On"]


async def test_one_failed_call_does_not_cut_off_the_others_on_its_connection(script, client):
    arrived, failed = asyncio.Event(), asyncio.Event()

    async def slow(_):
        arrived.set()
        await failed.wait()
        return {"machine_ids": [{"id": MACHINE}]}

    script |= {"FindMachineIds": slow, "FindInstanceIds": Status("UNAVAILABLE", "busy")}
    listing = asyncio.create_task(client.host_ids())
    await arrived.wait()

    await failure(client.instance_ids(), Transient, "nico_unreachable")
    await client.call("Version")
    failed.set()

    assert await listing == [MACHINE]


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        ({"code": 200}, None),
        (Status("INTERNAL", "ib fabric is disabled"), None),
        ({"code": 401, "body": "bad\ntoken"}, "UFM answered 401: bad token"),
        (Status("INTERNAL", "connect error"), "NICo answered UfmBrowse with INTERNAL: connect error."),
    ],
)
async def test_each_fabric_is_probed_by_itself(script, client, reply, problem):
    script["FindIBFabricIds"] = {"ib_fabric_ids": ["a", "b"]}
    script["UfmBrowse"] = lambda asked: reply if asked["fabric_id"] == "b" else {"code": 200}

    assert await client.ufm_problems() == ({"b": problem} if problem else {})


async def test_losing_nico_is_not_blamed_on_ufm(script, client):
    script |= {"FindIBFabricIds": {"ib_fabric_ids": ["a"]}, "UfmBrowse": Status("UNAVAILABLE", "going down")}

    await failure(client.ufm_problems(), Transient, "nico_unreachable")
