"""Odd and failed live reads of an NVLink domain. None may pass for an empty domain."""

import json

import pytest

from fleetmend.activities.errors import Denied, Permanent, Transient
from fleetmend.contracts.nico import Host, LiveGpu, LivePartition
from tests.activities.providers.nico.scripted import DOMAIN, MACHINE, Status, connected, failure, scripted_http

HOST = Host(id=MACHINE, state="Ready", state_version="", rack="r7", chassis_serial="182", nvlink_domain=DOMAIN)
GPU = {"gpu_uid": 2**64 - 1, "gpu_health": 3, "partition_id": {"partition_id": 7}}
TOO_OLD = {"code": 400, "body": "operation must be set to a supported NmxcBrowseOperation"}


def relayed(return_code=1, **lists):
    return {"code": 200, "body": json.dumps({"server_header": {"return_code": return_code}, **lists})}


@pytest.fixture
def nmxm():
    with scripted_http() as server:
        yield server


@pytest.fixture
async def with_nmxm(script, nmxm, tmp_path):
    (tmp_path / "password").write_text("hunter2\r\n")
    script["NmxcBrowse"] = TOO_OLD
    settings = {"url": nmxm.url, "user": "ro", "password_file": tmp_path / "password"}
    async with connected(address=script.address, plaintext=True, nmxm=settings) as client:
        yield client


async def test_unknown_values_are_shown_as_they_came_and_nulls_as_unknown(script, client):
    partition = {"partition_id": {"partition_id": 7}, "health": 9, "gpu_uid_list": [1]}
    script["NmxcBrowse"] = relayed(
        gpu_info_list=[GPU, {"gpu_uid": 1, "gpu_health": 9, "partition_id": None}],
        partition_info_list=[
            partition | {"attr": attr} for attr in (None, *({"resiliency_mode": n} for n in (0, 3, 8)))
        ],
    )

    assert await client.live_gpus(HOST) == [
        LiveGpu(guid=str(2**64 - 1), health="NO_NVLINK", partition=7),
        LiveGpu(guid="1", health="9"),
    ]
    assert await client.live_partitions(HOST) == [
        LivePartition(number=7, health="9", mode=mode, gpu_guids=["1"])
        for mode in (None, None, "USER_ACTION_REQUIRED", "8")
    ]


@pytest.mark.parametrize(
    "reply",
    [
        relayed(return_code=7, gpu_info_list=[GPU]),
        relayed(gpu_info_list=[]),
        relayed(gpu_info_list=[{"gpu_uid": 1, "partition": 7}]),
        relayed(),
        {"code": 200, "body": '{"server_header": null, "gpu_info_list": []}'},
        {"code": 200, "body": "<html>"},
        {"code": 500, "body": "oops"},
        Status("INTERNAL", "Failed to call NMX-C hello: transport error"),
    ],
)
async def test_a_bad_reply_from_nmxc_is_an_error(script, client, reply):
    script["NmxcBrowse"] = reply

    await failure(client.live_gpus(HOST), Transient, "nmx_unreachable")


@pytest.mark.parametrize(
    "reply", [Status("NOT_FOUND", "nvlink_nmxc_endpoint not found"), Status("INTERNAL", "nvlink config not enabled")]
)
async def test_a_site_with_no_endpoint_is_not_configured(script, client, reply):
    script["NmxcBrowse"] = reply

    error = await failure(client.live_gpus(HOST), Permanent, "nmx_not_configured")

    assert reply.args[1] in error.message


async def test_the_selector_that_the_site_takes_is_found_and_then_tried_first(script, client):
    refusal = Status("INVALID_ARGUMENT", "chassis_serial")
    script["NmxcBrowse"] = lambda asked: refusal if "rack_id" in asked else relayed(gpu_info_list=[GPU])

    await client.live_gpus(HOST)
    await client.live_gpus(HOST)

    selectors = [request.keys() - {"operation"} for request in script.requests("NmxcBrowse")]
    assert selectors == [{"rack_id"}, {"chassis_serial"}, {"chassis_serial"}]


async def test_nmxms_partitions_are_placed_in_a_domain_by_their_members(with_nmxm, nmxm):
    place = {"ChassisID": 1, "SlotID": 2, "HostID": 1}
    gpus = [{"ID": f"g{n}", "DeviceUID": n, "DeviceID": n, "DomainUUID": DOMAIN, "LocationInfo": place} for n in (1, 2)]
    members = {
        "by id": ["g1"],
        "by location": [place | {"DomainUUID": DOMAIN, "DeviceID": 2}],
        "another domain's, by id": ["g9"],
        "another domain's, by location": [place | {"DomainUUID": "other", "DeviceID": 2}],
        "empty": None,
    }
    partitions = [{"PartitionID": 7, "Name": name, "Health": "NEW", "Members": m} for name, m in members.items()]
    nmxm.pages = {"/nmx/v1/gpus": (200, gpus), "/nmx/v1/partitions": (200, partitions)}

    assert await with_nmxm.live_partitions(HOST) == [
        LivePartition(number=7, name="by id", health="NEW", gpu_guids=["1"]),
        LivePartition(number=7, name="by location", health="NEW", gpu_guids=["2"]),
    ]
    assert nmxm.heard[0] == ("GET", f"/nmx/v1/gpus?domain={DOMAIN}", "Basic cm86aHVudGVyMg==")


@pytest.mark.parametrize(
    ("page", "kind", "reason"),
    [
        ((401, "hunter2 is wrong"), Denied, "nmx_unreachable"),
        ((500, {}), Transient, "nmx_unreachable"),
        ((None, ""), Transient, "nmx_unreachable"),
        ((200, "<html>"), Transient, "nmx_unreachable"),
        ((200, {}), Transient, "nmx_unreachable"),
        ((200, []), Permanent, "nmx_not_configured"),
    ],
)
async def test_a_bad_reply_from_nmxm_is_an_error_without_the_password(with_nmxm, nmxm, page, kind, reason):
    nmxm.pages["/nmx/v1/gpus"] = page

    assert "hunter2" not in (await failure(with_nmxm.live_gpus(HOST), kind, reason)).message
