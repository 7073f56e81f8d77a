"""Why streams.py is ours: the library's own watch and exec, beside ours, against the same replies.

If a half about the library fails after an upgrade, the library has been mended, and some of streams.py can go.
"""

import json
from contextlib import aclosing, asynccontextmanager

import pytest
from aiohttp import ClientPayloadError, web
from aiohttp.test_utils import RawTestServer
from kubernetes.aio.client import ApiClient, ApiException, Configuration, CustomObjectsApi
from kubernetes.aio.stream import WsApiClient
from kubernetes.aio.watch import Watch

from fleetmend.activities.errors import Permanent
from fleetmend.activities.schedulers.kubernetes import streams
from tests.activities.schedulers.kubernetes.test_client import api_for as api_for

EXITED_3 = {"status": "Failure", "details": {"causes": [{"reason": "ExitCode", "message": "3"}]}}
EXPIRED = {"type": "ERROR", "object": {"code": 410, "reason": "Expired", "message": "too old resource version"}}


@asynccontextmanager
async def served(answer):
    async with RawTestServer(answer, host="127.0.0.1") as server:
        yield f"http://127.0.0.1:{server.port}"


def command(*frames, status):
    async def answer(request):
        socket = web.WebSocketResponse(protocols=("v4.channel.k8s.io",))
        await socket.prepare(request)
        for frame in (*frames, b"\x03" + json.dumps(status).encode()):
            await socket.send_bytes(frame)
        await socket.close()
        return socket

    return served(answer)


async def their_exec(host):
    async with WsApiClient(Configuration(host=host)) as client:
        return (await client.call_api("GET", f"{host}/api/v1/namespaces/n/pods/p/exec")).data


async def test_librarys_exec_gives_a_failed_commands_complaint_as_its_output(api_for):
    async with command(b"\x02no such file", status=EXITED_3) as host, api_for({"server": host}) as api:
        assert await their_exec(host) == b"no such file"
        with pytest.raises(Permanent, match="exited with code 3"):
            await api.exec("n", "p", "c", ["cat"])


async def test_librarys_exec_fails_on_a_character_that_two_frames_share(api_for):
    halves = command(b"\x01caf\xc3", b"\x01\xa9", status={"status": "Success"})
    async with halves as host, api_for({"server": host}) as api:
        with pytest.raises(UnicodeDecodeError):
            await their_exec(host)
        assert await api.exec("n", "p", "c", ["cat"]) == "café".encode()


async def expire(request):
    return web.Response(text=json.dumps(EXPIRED) + "\n")


async def break_off(request):
    response = web.StreamResponse()
    await response.prepare(request)
    await response.write(b'{"type": ')
    request.transport.close()
    return response


@pytest.mark.parametrize(("mishap", "times", "raised"), [(expire, 2, ApiException), (break_off, 1, ClientPayloadError)])
async def test_librarys_watch_ends_where_ours_goes_on(api_for, monkeypatch, mishap, times, raised):
    """It asks once more for a version that has expired, and never lists again."""
    monkeypatch.setattr(streams, "PAUSES", (0,))
    versions, mishaps = iter("12"), []

    async def answer(request):
        if "watch" in request.query and mishaps:
            return await mishaps.pop()(request)
        item = {"metadata": {"uid": "u", "resourceVersion": next(versions)}}
        reply = {"type": "MODIFIED", "object": item} if "watch" in request.query else item | {"items": [item]}
        return web.Response(text=json.dumps(reply) + "\n")

    async with served(answer) as host, api_for({"server": host}) as api:
        mishaps[:] = [mishap] * times
        async with ApiClient(Configuration(host=host)) as client, Watch() as watch:
            listing = CustomObjectsApi(client).list_cluster_custom_object
            with pytest.raises(raised):
                await anext(watch.stream(listing, "g", "v1", "things", resource_version="1"))

        mishaps[:] = [mishap] * times
        async with aclosing(api.watch("/apis/g/v1/things")) as ours:
            assert [(await anext(ours))["metadata"]["resourceVersion"] for _ in "12"] == ["1", "2"]
