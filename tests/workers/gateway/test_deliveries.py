import asyncio
import gzip
import json
import urllib.error
import urllib.request

import pytest

from tests.drill import eventually
from tests.workers.gateway.support import (
    ALERTS,
    group,
    half_sent,
    health_event,
    held,
    incident,
    push,
    refusal,
    status_line,
)

pytestmark = pytest.mark.slow

MIB = 2**20


@pytest.fixture
async def http(open_gateway):
    return await open_gateway(max_body="1 MiB")


async def test_acknowledged_delivery_is_in_temporal_although_no_worker_runs(http, drill):
    delivery = group("gpu-1", "gpu-1", "gpu-2")
    delivery["alerts"] += [*group("gpu-3", name="Other")["alerts"], "junk"]

    reply = await http.post(f"{ALERTS}/", json=delivery)

    assert reply.json() == {"alerts": 5, "faults": 2, "dropped": {"unmatched": 1, "malformed": 1}}
    [batch] = await held(drill, "sim")
    assert [fault["naming"]["names"] for fault in batch["faults"]] == [{"node": "gpu-1"}, {"node": "gpu-2"}]


async def test_each_sender_has_its_route(http, drill):
    bodies = {
        "alertmanager": group("gpu-1", name="Other"),
        "grafana": group("gpu-1", name="Other"),
        "cloud-monitoring": incident(),
        "pubsub": push(),
        "nvsentinel": health_event(),
    }

    for source, body in bodies.items():
        assert (await http.post(f"/v1/alerts/{source}", json=body)).json()["dropped"] == {"unmatched": 1}

    assert [batch["dropped"][0]["source"] for batch in await held(drill, None)] == list(bodies)
    assert refusal(await http.post("/v1/alerts/nagios", json={})) == (404, "no_such_route")
    assert refusal(await http.get(ALERTS)) == (405, "wrong_method")


async def test_unreadable_body_is_refused_with_its_cause(http):
    for body, cause in [
        (b"", "empty"),
        (b'{"alerts": [', "JSON"),
        (b"[" * 200_000, "nested"),
        (json.dumps(incident()).encode(), "cloud-monitoring"),
    ]:
        reply = await http.post(ALERTS, content=body)
        assert (refusal(reply), cause in reply.json()["message"]) == ((400, "unreadable_body"), True), reply.text


async def test_unreadable_push_is_acknowledged_and_recorded(http, drill):
    reply = await http.post("/v1/alerts/pubsub", content=b"{")

    assert (reply.status_code, reply.json()["dropped"]) == (200, {"malformed": 1})
    [batch] = await held(drill, None)
    assert "JSON" in batch["dropped"][0]["why"]


@pytest.mark.parametrize("headers", [{"Content-Encoding": "gzip"}, {}], ids=["declared", "undeclared"])
async def test_compressed_body_is_told_so(http, headers):
    reply = await http.post(ALERTS, content=gzip.compress(json.dumps(group()).encode()), headers=headers)

    assert (refusal(reply), "gzip" in reply.json()["message"]) == ((415, "compressed_body"), True)


async def test_body_over_the_limit_is_refused_whether_announced_or_streamed(http):
    async def stream():
        for _ in range(32):
            yield b" " * 65536

    async with half_sent(http.base_url, f"Content-Length: {MIB + 1}", "Expect: 100-continue") as (reader, _):
        assert await status_line(reader) == 413
    streamed = await http.post(ALERTS, content=stream())

    assert (refusal(streamed), "gateway.max_body" in streamed.text) == ((413, "body_too_large"), True)
    assert (await http.post(ALERTS, content=json.dumps(group()).ljust(MIB))).status_code == 200
    assert refusal(await http.post("/v1/runs", content=" " * 2_000_001)) == (413, "body_too_large")


async def test_sender_that_reads_only_after_sending_all_still_gets_the_refusal(http):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    with pytest.raises(urllib.error.HTTPError) as refused:
        await asyncio.to_thread(opener.open, str(http.base_url.join(ALERTS)), b" " * 20 * MIB)

    with refused.value:
        assert refused.value.status == 413


async def test_slow_senders_are_cut_off(open_gateway):
    http = await open_gateway(read_timeout="1s")
    silent, writer = await asyncio.open_connection(http.base_url.host, http.base_url.port)
    writer.write(b"POST /v1/al")

    async with half_sent(http.base_url, "Content-Length: 100", body=b"{") as (reader, _):
        assert await status_line(reader) == 503
    assert await silent.read() == b""
    writer.close()


async def test_large_deliveries_beyond_the_room_are_put_off_while_small_ones_pass(http):
    large = json.dumps(group("gpu-1")).ljust(MIB).encode()

    async def large_one_gets(status):
        return (await http.post(ALERTS, content=large)).status_code == status

    def stalling():
        return half_sent(http.base_url, f"Content-Length: {MIB}", body=large[: MIB * 2 // 3])

    async with stalling(), stalling():
        await eventually(lambda: large_one_gets(503))
        assert (await http.post(ALERTS, json=group("gpu-1"))).status_code == 200

    await eventually(lambda: large_one_gets(200))
