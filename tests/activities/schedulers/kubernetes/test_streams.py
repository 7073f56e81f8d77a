import asyncio
import json
import secrets
from contextlib import aclosing, asynccontextmanager, closing, suppress

import pytest

from fleetmend.activities.errors import Denied
from fleetmend.activities.schedulers.kubernetes import client, streams
from fleetmend.config.kubernetes import KubernetesSettings
from fleetmend.simulator.cluster.binaries import find_programs
from fleetmend.simulator.cluster.control_plane import PERSON, PRODUCT, ControlPlane
from tests.activities.schedulers.kubernetes.test_client import api_for as api_for
from tests.activities.schedulers.kubernetes.test_client import opened, serving
from tests.drill import eventually

MAPS = "/api/v1/namespaces/default/configmaps"


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(streams, "PAUSES", (0.02, 0.05, 0.2))


class Relay:
    """Stands between a client and the API server, and loses what a network loses."""

    def __init__(self, port):
        self.port, self.down, self.links, self.muted, self.tasks = port, False, [], set(), set()

    def cut(self):
        for writer in self.links:
            writer.transport.abort()

    def mute(self):
        self.muted.update(self.links)

    async def serve(self, reader, writer):
        self.tasks.add(asyncio.current_task())
        with closing(writer), suppress(OSError):
            if not self.down:
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.port)
                self.links += [writer, far_writer]
                await asyncio.gather(self.copy(reader, far_writer), self.copy(far_reader, writer))

    async def copy(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                if writer not in self.muted and not writer.is_closing():
                    writer.write(data)
        if writer not in self.muted:
            writer.close()


@asynccontextmanager
async def relayed(kubeconfig, tmp_path, timeout=30):
    config = json.loads(kubeconfig.read_text())
    server = config["clusters"][0]["cluster"]
    relay = Relay(int(server["server"].rpartition(":")[2]))
    async with await asyncio.start_server(relay.serve, "127.0.0.1", 0) as listener:
        server["server"] = f"https://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        (tmp_path / "relayed").write_text(json.dumps(config))
        try:
            async with opened(KubernetesSettings(kubeconfig=tmp_path / "relayed"), timeout) as api:
                yield api, relay
        finally:
            relay.cut()
            await asyncio.gather(*relay.tasks)


class Maps:
    """ConfigMaps under a label that no other test uses."""

    def __init__(self, call):
        self.call, self.mark = call, secrets.token_hex(4)

    def add(self, name, value="1"):
        metadata = {"name": f"{name}.{self.mark}", "labels": {"test": self.mark}}
        self.call("POST", MAPS, {"metadata": metadata, "data": {"name": name, "value": value}})

    def set(self, name, value):
        self.call("PATCH", f"{MAPS}/{name}.{self.mark}", {"data": {"value": value}})

    def watch(self, api):
        return aclosing(api.watch(MAPS, labelSelector=f"test={self.mark}"))


async def following(watch):
    data = (await asyncio.wait_for(anext(watch), 60))["data"]
    return data["name"], data["value"]


@pytest.mark.slow
async def test_watch_yields_what_is_there_and_then_each_change_but_no_deletion(cluster, monkeypatch):
    monkeypatch.setattr(client, "PAGE_SIZE", 2)
    maps, large = Maps(cluster.api), "<" * 900_000
    for name in "abc":
        maps.add(name)

    async with opened(KubernetesSettings(kubeconfig=cluster.kubeconfig)) as api, maps.watch(api) as watch:
        assert [await following(watch) for _ in "abc"] == [("a", "1"), ("b", "1"), ("c", "1")]
        maps.set("a", "2")
        cluster.api("DELETE", f"{MAPS}/b.{maps.mark}")
        Maps(cluster.api).add("foreign")
        maps.add("d", large)
        assert [await following(watch) for _ in "ad"] == [("a", "2"), ("d", large)]


@pytest.mark.slow
@pytest.mark.parametrize("mishap", [Relay.cut, Relay.mute])
async def test_watch_misses_no_change_when_its_connection_is_lost(cluster, tmp_path, monkeypatch, mishap):
    monkeypatch.setattr(streams, "WATCH_SECONDS", 1)
    maps = Maps(cluster.api)
    maps.add("a")

    async with relayed(cluster.kubeconfig, tmp_path, timeout=2) as (api, relay), maps.watch(api) as watch:
        await following(watch)
        maps.set("a", "2")
        assert await following(watch) == ("a", "2")
        mishap(relay)
        maps.set("a", "3")
        maps.set("a", "4")
        assert [await following(watch), await following(watch)] == [("a", "3"), ("a", "4")]


class RestartablePlane(ControlPlane):
    def _run(self, programs, name, flags):
        if name == "kube-apiserver":
            self._again = (programs, name, flags)
        super()._run(programs, name, flags)

    def restart(self):
        self._children["kube-apiserver"].kill()
        self._run(*self._again)
        with closing(self.connect(PERSON, "test")) as call:
            self._wait(lambda: call("GET", "/readyz"), "the API server")


@pytest.mark.slow
async def test_watch_lists_again_when_a_restarted_server_has_forgotten_its_version(tmp_path, monkeypatch):
    codes, refusal = [], streams.Watch._refusal
    monkeypatch.setattr(streams.Watch, "_refusal", lambda *call: codes.append(call[1]) or refusal(*call))
    plane = RestartablePlane(tmp_path / "plane")
    plane.open(find_programs(print))
    with closing(plane), closing(plane.connect(PERSON, "test")) as call:
        maps = Maps(call)
        maps.add("a")
        maps.add("b")
        kubeconfig = plane.write_kubeconfig(PRODUCT, plane.tokens[PRODUCT])
        async with relayed(kubeconfig, tmp_path) as (api, relay), maps.watch(api) as watch:
            assert [await following(watch), await following(watch)] == [("a", "1"), ("b", "1")]
            relay.down = True
            waiting = asyncio.create_task(following(watch))
            maps.set("b", "2")
            await asyncio.to_thread(plane.restart)
            relay.down = False

            assert await waiting == ("b", "2")
            assert 410 in codes


async def test_watch_lists_again_after_a_410_that_comes_as_a_status(api_for):
    def page(version):
        item = {"metadata": {"uid": "u", "resourceVersion": version}, "data": {"name": "a", "value": version}}
        return 200, json.dumps({"metadata": {"resourceVersion": version}, "items": [item]})

    replies = iter([(503, "{}"), page("1"), (200, "<html>\n"), (410, "{}"), page("2")])
    async with (
        serving(lambda method: next(replies)) as (server, _),
        api_for(server) as api,
        aclosing(api.watch(MAPS)) as watch,
    ):
        assert [await following(watch), await following(watch)] == [("a", "1"), ("a", "2")]


@pytest.mark.slow
@pytest.mark.parametrize(("granted", "lacking"), [("watch", "list"), ("list", "watch")])
async def test_watch_that_is_not_permitted_names_the_verb(cluster, granted, lacking):
    kubeconfig = cluster.kubeconfig_for(
        "watcher", [{"apiGroups": [""], "resources": ["configmaps"], "verbs": [granted]}]
    )
    async with opened(KubernetesSettings(kubeconfig=kubeconfig)) as api, Maps(cluster.api).watch(api) as watch:
        with pytest.raises(Denied, match=f"{lacking} configmaps in namespace default"):
            await following(watch)


async def test_each_watch_that_stalls_is_a_gap_however_long_it_took(api_for, monkeypatch):
    monkeypatch.setattr(streams, "WATCH_SECONDS", 0.1)
    gaps, listings = [], iter([(200, json.dumps({"metadata": {"resourceVersion": "1"}, "items": []}))])
    async with (
        serving(lambda method: next(listings, "say nothing")) as (server, asked),
        api_for(server, timeout=3) as api,
        aclosing(api.watch(MAPS, on_a_gap=lambda: gaps.append(len(asked)))) as watch,
    ):
        waiting = asyncio.create_task(following(watch))
        await eventually(lambda: len(asked) > 3)
        waiting.cancel()
        await asyncio.wait([waiting])

    assert gaps[:3] == [1, 2, 3]
