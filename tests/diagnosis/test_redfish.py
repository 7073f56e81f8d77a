from datetime import UTC, datetime, timedelta

import pytest

from fleetmend.contracts.machines import Action, Boot
from fleetmend.diagnosis import redfish
from fleetmend.diagnosis.boots import is_new_boot
from fleetmend.diagnosis.redfish import RedfishSystem, first_call, why_not_its_bmc

UUID, SWAPPED = "4c4c4544-0035-3410-8050-c6c04f314733", "44454c4c-3500-1034-8050-c6c04f314733"
OTHER, BLANK = "6173ecec-6ef5-11ee-834a-0a8fc3a58a71", "03000200-0400-0500-0006-000700080009"
DELL = RedfishSystem("https://bmc/1", "On", uuid=UUID.upper(), serial="CNIVC01", sku="F54P1G3")


@pytest.mark.parametrize(
    ("uuid", "serials", "fits"),
    [
        (UUID, [], True),
        (SWAPPED, [], True),
        (None, [" f54p1g3 "], True),
        (OTHER, ["CNIVC01"], True),
        (OTHER, [], False),
        (None, ["J105958B"], False),
        (BLANK, ["To Be Filled By O.E.M.", "0123456789", "Default string", "00000"], None),
        (None, [], None),
    ],
)
def test_bmc_is_matched_by_whatever_both_sides_give(uuid, serials, fits):
    assert redfish.Testimony("its guest", uuid, serials).fits(DELL) is fits


def test_serial_in_the_config_must_be_shown():
    bare = RedfishSystem("https://bmc/1", "On", uuid=UUID)

    assert "F54P1G3" in why_not_its_bmc("gpu-1", bare, [redfish.Testimony.of_the_config("F54P1G3")], [])
    assert why_not_its_bmc("gpu-1", bare, [redfish.Testimony.of_the_config(UUID)], []) is None


def test_bmc_that_calls_its_host_by_a_neighbours_name_is_wrong_unless_an_identity_says_otherwise():
    assert "calls its host gpu-2" in why_not_its_bmc("gpu-1", DELL, [], ["gpu-2"])
    assert why_not_its_bmc("gpu-1", DELL, [redfish.Testimony("its node", UUID)], ["gpu-2"]) is None


@pytest.mark.parametrize(
    ("allowed", "action", "call"),
    [
        (None, Action.POWER_CYCLE, "ForceOff"),
        (["ForceOff", "GracefulRestart"], Action.RESET, "GracefulRestart"),
        (["ForceOff", "ForceRestart"], Action.POWER_CYCLE, None),
        ([], Action.RESET, None),
    ],
)
def test_host_is_not_turned_off_unless_it_can_be_turned_on(allowed, action, call):
    assert first_call(DELL, allowed, action) == call


@pytest.mark.parametrize(
    ("before", "now", "is_new"),
    [
        ({"of_guest": "a"}, {"of_guest": "b"}, True),
        ({"of_guest": "a", "of_node": "1"}, {"of_guest": "a", "of_node": "2"}, False),
        ({}, {"of_guest": "b", "uptime": 100}, True),
        ({}, {"of_guest": "b", "uptime": 9000}, False),
        ({"of_node": "a"}, {"of_node": "b"}, True),
        ({"power": "Off", "last_reset": "1"}, {"power": "On", "last_reset": "2"}, False),
    ],
)
def test_only_the_guest_or_the_node_proves_a_boot(before, now, is_new):
    at = datetime(2026, 1, 1, tzinfo=UTC)

    assert is_new_boot(Boot(at=at, **before), Boot(at=at + timedelta(minutes=5), **now)) is is_new
