"""What the client makes of replies that are encoded by NICo's own contract."""

from datetime import UTC, datetime, timedelta

import pytest

from fleetmend.contracts.nico import HealthAlert, Host, IbPort, Instance
from tests.activities.providers.nico.scripted import (
    DOMAIN,
    INSTANCE,
    MACHINE,
    connected,
    contract,
    contract_classes,
    scripted_nico,
    soon,
)

ALERT = {"id": "IbPortDown", "classifications": ["PreventAllocations"], "in_alert_since": "2026-06-01T08:05:00Z"}
OLDER = {
    "id": {"id": MACHINE},
    "state": "Failed/NVMECleanFailed",
    "state_version": "V41-T1780300800000000",
    "state_reason": {"outcome": "ERROR", "outcome_msg": "first\nsecond"},
    "state_sla": {"sla": "0s", "time_in_state_above_sla": True},
    "rack_id": {"id": "r7"},
    "bmc_info": {"mac": "not in our schema"},
    "failure_details": "Scout/NVMECleanFailed",
    "maintenance_reference": "ticket 12",
    "instance_type_id": "tray",
    "associated_dpu_machine_ids": [{"id": "dpu-1"}],
    "health": {"alerts": [ALERT]},
    "discovery_info": {"gpus": [{}, {}], "dmi_data": {"product_name": "GB200 NVL"}},
    "ib_status": {
        "ib_interfaces": [
            {"guid": "a", "lid": 17, "fabric_id": "default", "associated_pkeys": {"items": ["0x2a"]}},
            {"guid": "b", "lid": 18, "fabric_id": "default", "associated_pkeys": {}},
            {"guid": "c", "lid": 65535, "fabric_id": ""},
        ]
    },
    "nvlink_info": {"domain_uuid": {"value": DOMAIN}, "chassis_serial": "182", "gpus": [{"guid": str(2**64 - 1)}]},
}
DIGEST = Host(
    id=MACHINE,
    state="Failed/NVMECleanFailed",
    state_version="V41-T1780300800000000",
    entered_at=datetime(2026, 6, 1, 8, tzinfo=UTC),
    wait_reason="first second",
    errored=True,
    sla=timedelta(0),
    above_sla=True,
    failure="Scout/NVMECleanFailed",
    alerts=[HealthAlert(id="IbPortDown", classifications=["PreventAllocations"], since=ALERT["in_alert_since"])],
    maintenance="ticket 12",
    dpus=["dpu-1"],
    instance_type="tray",
    product="GB200 NVL",
    gpus=2,
    has_infiniband=True,
    ib_ports=[
        IbPort(guid="a", active=True, fabric="default", pkeys=["0x2a"]),
        IbPort(guid="b", active=True, fabric="default", pkeys=[]),
        IbPort(guid="c", active=False, fabric=None, pkeys=None),
    ],
    rack="r7",
    nvlink_domain=DOMAIN,
    chassis_serial="182",
    gpu_guids=[str(2**64 - 1)],
)


@pytest.fixture
async def script():
    async with scripted_nico(contract_classes()) as script:
        yield script


@pytest.fixture
async def client(script):
    async with connected(address=script.address, plaintext=True) as client:
        yield client


def in_the_newer_layout(machine):
    newer = dict(machine)
    for field in contract()["messages"]["forge.Machine"]["fields"]:
        if "later_moved_to" in field and field["name"] in newer:
            parent, name = field["later_moved_to"].split(".")
            newer.setdefault(parent, {})[name] = newer.pop(field["name"])
    return newer


@pytest.mark.parametrize("layout", [dict, in_the_newer_layout])
async def test_either_layout_gives_the_same_host(script, client, layout):
    script["FindMachinesByIds"] = {"machines": [layout(OLDER)]}

    assert await client.host(MACHINE) == DIGEST


async def test_the_nested_field_outranks_its_deprecated_copy_even_when_it_is_empty(script, client):
    script["FindMachinesByIds"] = {"machines": [OLDER | {"status": {"health": {}}}]}

    assert await client.host(MACHINE) == DIGEST.model_copy(update={"alerts": ()})


async def test_what_a_machine_leaves_out_is_unknown_rather_than_clean(script, client):
    script["FindMachinesByIds"] = {"machines": [{"id": {"id": MACHINE}}]}

    assert await client.host(MACHINE) == Host(id=MACHINE, state="", state_version="")


async def test_a_reply_about_another_machine_is_not_taken_for_ours(script, client):
    script["FindMachinesByIds"] = {"machines": [OLDER]}

    assert await client.host("another") is None


async def test_wild_text_and_times_are_tamed(script, client):
    wild = {"state": "New\x1b[2J" * 9999, "state_version": f"V1-T{10**19}", "state_reason": {"outcome": 99}}
    script["FindMachinesByIds"] = {"machines": [OLDER | wild]}

    host = await client.host(MACHINE)

    assert (host.state.isprintable(), len(host.state), host.entered_at, host.errored) == (True, 500, None, False)


@pytest.mark.parametrize(
    ("status", "state"),
    [
        ({}, None),
        ({"tenant": {}}, "PROVISIONING"),
        ({"tenant": {"state": 3}}, "TERMINATING"),
        ({"tenant": {"state": 99}}, "99"),
    ],
)
async def test_an_absent_tenant_state_is_told_from_the_one_numbered_zero(script, client, status, state):
    script["FindInstancesByIds"] = {"instances": [{"id": {"value": INSTANCE}, "status": status}]}

    assert (await client.instance(INSTANCE)).state == state


async def test_an_instance_gives_each_ports_partition_and_none_of_the_tenants_user_data(script, client):
    config = {
        "os": {"user_data": "hunter2"},
        "tenant": {"tenant_organization_id": "acme"},
        "infiniband": {"ib_interfaces": [{"ib_partition_id": {"value": f"p{n}"}} for n in range(3)]},
        "nvlink": {"gpu_configs": [{"logical_partition_id": {"value": "l1"}}] * 2 + [{}]},
    }
    status = {"infiniband": {"ib_interfaces": [{"guid": "a"}, {}, {"guid": "c"}]}}
    instance = {"id": {"value": INSTANCE}, "machine_id": {"id": MACHINE}, "config": config, "status": status}
    script["FindInstanceByMachineID"] = {"instances": [instance]}

    assert await client.instance_on(MACHINE) == Instance(
        id=INSTANCE, machine=MACHINE, tenant="acme", ib_partitions={"a": "p0", "c": "p2"}, logical_partitions=["l1"]
    )
    assert "hunter2" not in str(await client.call("FindInstanceByMachineID", {"id": MACHINE}))


async def test_a_partition_with_an_nmxm_id_of_only_digits_has_no_number(script, client):
    script["FindNVLinkPartitionIds"] = {"partition_ids": [{"value": "a"}, {"value": "b"}]}
    script["FindNVLinkPartitionsByIds"] = {"partitions": [{"nmx_m_id": "7"}, {"nmx_m_id": "1" * 24}]}

    assert [partition.number for partition in await client.nvlink_partitions()] == [7, None]


async def test_the_writes_say_to_nico_just_what_they_should(script, client):
    writes = ("InsertMachineHealthReport", "RemoveMachineHealthReport", "AdminPowerControl", "ReleaseInstance")
    script |= {method: {} for method in writes} | {"OnDemandMachineValidation": {"validation_id": {"value": "v1"}}}

    await client.hold(MACHINE, "fleetmend-release", "keys\nleft")
    await client.lift(MACHINE, "fleetmend-release")
    await client.power_cycle(MACHINE, soon())
    assert await client.validate(MACHINE, soon()) == "v1"
    await client.release(INSTANCE, soon())

    machine = {"machine_id": {"id": MACHINE}}
    alert = {"id": "FleetmendHold", "message": "keys left", "classifications": ["PreventAllocations"]}
    # Merge, On and Start are zeros, and so are not shown.
    assert [request for method, request in script.heard if method != "Version"] == [
        machine | {"health_report_entry": {"report": {"source": "fleetmend-release", "alerts": [alert]}}},
        machine | {"source": "fleetmend-release"},
        {"machine_id": MACHINE, "action": "ForceOff"},
        {"machine_id": MACHINE},
        machine,
        {"id": {"value": INSTANCE}},
    ]
