"""The adapter, against the simulated BMCs of each vendor."""

import asyncio
import os

import pytest

from fleetmend.activities.errors import Denied, OutcomeUnknown, Permanent, Transient
from fleetmend.contracts.machines import Action
from fleetmend.simulator.metal import VENDORS
from tests.activities.providers.redfish.conftest import machine, provider_of, restart

OFF_AND_ON = ["ForceOff", "On"]


@pytest.mark.parametrize(
    ("vendor", "to_restart", "to_cycle"),
    [
        ("dell", ["ForceRestart"], ["PowerCycle"]),
        ("hpe", ["ForceRestart"], OFF_AND_ON),
        ("lenovo", ["ForceRestart"], OFF_AND_ON),
        ("lenovo-sr675", OFF_AND_ON, OFF_AND_ON),
        ("supermicro", ["ForceRestart"], ["PowerCycle"]),
        ("dgx-h100", ["ForceRestart"], OFF_AND_ON),
        ("gb200", ["ForceRestart"], ["PowerCycle"]),
    ],
)
async def test_each_vendor_is_sent_what_it_allows(rack, vendor, to_restart, to_cycle):
    host = rack.add_host("gpu-1", vendor, gpus=0)
    provider = provider_of(rack.pool_config())

    assert [await restart(provider, action) for action in (Action.RESET, Action.POWER_CYCLE)] == [True, True]
    assert (host.resets, host.power) == (to_restart + to_cycle, "On")
    assert (await machine(provider)).url == f"{host.url}/redfish/v1/Systems/{host.vendor.system}"


@pytest.mark.parametrize("vendor", VENDORS)
async def test_newest_events_are_read_from_each_vendors_log(rack, vendor):
    host = rack.add_host("gpu-1", vendor, gpus=0)
    host.events = [(f"2026-01-01T00:{n // 60:02}:{n % 60:02}Z", "Critical", f"event {n}") for n in range(330)]
    provider = provider_of(rack.pool_config())

    entries = await provider.event_log(await machine(provider))

    assert [entry.message for entry in entries] == [f"event {n}" for n in range(130, 330)]


async def test_baseboards_events_are_read_too(rack):
    rack.add_host("gpu-1", "gb200", gpus=0).gpu_events = [("2026-01-01T00:00:00Z", "Critical", "GPU_1 has failed")]
    provider = provider_of(rack.pool_config())

    assert [entry.message for entry in await provider.event_log(await machine(provider))] == ["GPU_1 has failed"]


@pytest.mark.parametrize(("fault", "sent"), [("replies_to_drop", ["ForceRestart"]), ("requests_to_drop", [])])
async def test_reset_with_no_reply_is_in_doubt_and_is_not_sent_again(rack, fault, sent):
    setattr(host := rack.add_host("gpu-1", gpus=0), fault, 5)

    with pytest.raises(OutcomeUnknown):
        await restart(provider_of(rack.pool_config()), Action.RESET)

    assert (host.resets, getattr(host, fault)) == (sent, 4)


@pytest.mark.parametrize("vendor", ["dell", "hpe", "gb200"])
async def test_busy_bmc_has_certainly_done_nothing(rack, vendor):
    rack.add_host("gpu-1", vendor, gpus=0).times_busy = 1

    with pytest.raises(Transient) as error:
        await restart(provider_of(rack.pool_config()), Action.RESET)

    assert error.value.reason == "bmc_busy"


@pytest.mark.parametrize("status", [401, 403])
async def test_refused_login_is_tried_once_until_the_password_file_changes(rack, status):
    hosts = [rack.add_host(f"gpu-{n}", gpus=0) for n in (1, 2)]
    hosts[0].refuses_with = status
    right = rack.password_file.read_text()
    rack.password_file.write_text("wrong-horse")
    provider = provider_of(rack.pool_config())

    errors = await asyncio.gather(*(provider.all_machines() for _ in range(5)), return_exceptions=True)

    assert ({error.reason for error in errors}, "horse" in str(errors)) == ({"bmc_login_refused"}, False)
    assert [host.refused_logins for host in hosts] == [1, 0]
    rack.password_file.write_text(right)
    assert [each.status for each in await provider.all_machines()] == ["On", "On"]


async def test_touching_the_password_file_allows_one_more_login(rack):
    host = rack.add_host("gpu-1", gpus=0)
    right, host.password = host.password, "changed"
    provider = provider_of(rack.pool_config())
    with pytest.raises(Denied):
        await machine(provider)

    host.password = right
    os.utime(rack.password_file, (1, 1))

    assert (await machine(provider)).running


async def test_certificate_needs_a_ca_or_a_pin_before_the_password_is_sent(rack):
    host, other = rack.add_host("gpu-1", gpus=0), rack.add_host("gpu-2", gpus=0)
    pool = rack.pool_config()
    del pool["redfish"]["ca_file"]

    def pinned(fingerprint):
        return provider_of(pool, machines={"gpu-1": {"url": host.url, "fingerprint": fingerprint}})

    as_openssl_prints = "sha256 Fingerprint=" + bytes.fromhex(host.fingerprint).hex(":").upper()
    assert (await machine(pinned(as_openssl_prints))).running
    host.password = "so that any login would count"
    for provider in (provider_of(pool), pinned(other.fingerprint)):
        with pytest.raises(Denied) as error:
            await machine(provider)
        assert (error.value.reason, host.refused_logins) == ("untrusted_server", 0)


@pytest.mark.parametrize("link", ["https://127.0.0.1:9/redfish/v1", "//127.0.0.1:9/x", "http://127.0.0.1:{port}/x"])
async def test_link_to_another_address_is_not_followed(rack, link):
    host = rack.add_host("gpu-1", gpus=0)

    with pytest.raises(Permanent, match="another address"):
        await provider_of(rack.pool_config()).bmc("gpu-1").transport.get(link.format(port=host.url.split(":")[-1]))


async def test_bmc_that_is_down_holds_up_no_other(rack):
    for n in (1, 2, 3):
        rack.add_host(f"gpu-{n}", gpus=0).bmc_down = n != 2

    found = await provider_of(rack.pool_config()).all_machines()

    assert [each.status for each in found] == ["unread (bmc_unreachable)", "On", "unread (bmc_unreachable)"]
