"""Our ConfigMap of public faults, and ClusterD's summaries. NodeD's own ConfigMaps are never written."""

import json
from collections.abc import Callable, Collection
from datetime import UTC, datetime, timedelta
from typing import TypeVar

from pydantic import ValidationError

from fleetmend.activities.ascend.inventory import CONFIG_MAPS, DAEMONS_NAMESPACE
from fleetmend.activities.errors import Permanent, Transient
from fleetmend.activities.schedulers.kubernetes.client import Json, KubeApi
from fleetmend.contracts.guard import Marked
from fleetmend.contracts.pingmesh_runs import SUPER_POD, SuperPod
from fleetmend.diagnosis.pingmesh.acting import Isolations
from fleetmend.diagnosis.pingmesh.book import Book, FaultSpell, NpuState
from fleetmend.diagnosis.pingmesh.faults import (
    DEVICES_PREFIX,
    NAMESPACE,
    PUBLIC_FAULT_KEY,
    PUBLIC_FAULT_LABEL,
    SUMMARY,
    Devices,
    Isolation,
    devices_in,
    faults_in,
)

T = TypeVar("T")

BOOK_ANNOTATION = "fleetmend/book"
_DEVICE_SUMMARIES = f"/api/v1/namespaces/{DAEMONS_NAMESPACE}/configmaps"
_BOOK_PREFIX = f"fleetmend-{SUPER_POD}"
_OWNER_LABEL = "app.kubernetes.io/managed-by"
_MOST_CONFLICTS = 10
# ClusterD drops a message without a word, and takes one a second from a sender.
_SEND_AGAIN_AFTER = timedelta(seconds=4)


async def open_episodes(api: KubeApi, pool: str) -> list[tuple[SuperPod, FaultSpell]]:
    """In every SuperPoD, even of nodes that are gone."""
    episodes = []
    async for found in api.each(CONFIG_MAPS, labelSelector=f"{_OWNER_LABEL}=fleetmend"):
        if (name := found["metadata"]["name"]).startswith(_BOOK_PREFIX):
            super_pod = SuperPod(pool=pool, id=name.removeprefix(_BOOK_PREFIX))
            episodes += [(super_pod, e) for e in _book_in(found).episodes if e.state is not NpuState.ENDED]
    return episodes


async def fault_marks(api: KubeApi, pool: str) -> list[Marked]:
    """An isolation leaves no mark on the node, but the guard must go on counting it if its run is terminated."""
    marks = {
        e.node: Marked(machine=super_pod.machine(e.node), hold_id=e.hold_id, run_id=e.run_id, since=e.since)
        for super_pod, e in await open_episodes(api, pool)
    }
    return list(marks.values())


async def read_devices(api: KubeApi) -> dict[str, Devices]:
    """By node, what Volcano is told."""
    devices: dict[str, Devices] = {}
    async for summary in api.each(_DEVICE_SUMMARIES, labelSelector="mx-consumer-volcano=true"):
        if summary["metadata"]["name"].startswith(DEVICES_PREFIX):
            try:
                devices |= devices_in(summary)
            except ValueError as error:
                raise _unreadable(error) from None
    return devices


class PublicFaults:
    def __init__(self, api: KubeApi, super_pod: SuperPod) -> None:
        self._api, self._name = api, _BOOK_PREFIX + super_pod.id

    async def isolations(self, nodes: Collection[str]) -> Isolations:
        # The book first: what it calls isolated was in the summary by then, so its absence there means something.
        book = _book_in(await self._api.get(f"{CONFIG_MAPS}/{self._name}"))
        return Isolations(book, await self.listed(nodes), await read_devices(self._api))

    async def listed(self, nodes: Collection[str]) -> list[Isolation] | None:
        summary = await self._api.get(f"{CONFIG_MAPS}/{SUMMARY}")
        return None if summary is None else _faults_on(nodes, summary)

    async def change(self, edit: Callable[[Book, datetime], T], *, insist: str = "", once: bool = False) -> T:
        """Edits the very version that was read. A message that has had no effect for the node `insist` goes again."""
        for _ in range(_MOST_CONFLICTS):
            found, now = await self._api.get(f"{CONFIG_MAPS}/{self._name}"), datetime.now(UTC)
            book = _book_in(found)
            before = book.model_copy(deep=True)
            answer = edit(book, now)
            due = insist and book.message(now) and (book.sent_at is None or now - book.sent_at > _SEND_AGAIN_AFTER)
            if (book == before and not due) or await self._write(
                found, book, book.message(now, insist), now, once=once
            ):
                return answer
        raise Transient("scheduler_conflict", f"The ConfigMap {self._name} kept being changed by someone else.")

    async def _write(self, found: Json | None, book: Book, message: Json | None, now: datetime, *, once: bool) -> bool:
        book.sent_at = now if message else None
        metadata: Json = {
            "labels": {_OWNER_LABEL: "fleetmend", PUBLIC_FAULT_LABEL: "true" if message else "false"},
            "annotations": {BOOK_ANNOTATION: book.model_dump_json(exclude_defaults=True)},
        }
        data = {PUBLIC_FAULT_KEY: json.dumps(message) if message else None}
        if found is None:
            body = {"metadata": metadata | {"name": self._name}, "data": data if message else {}}
            return await self._api.create(CONFIG_MAPS, body) is not None
        metadata |= {key: found["metadata"][key] for key in ("uid", "resourceVersion")}
        patch = {"metadata": metadata, "data": data}
        return await self._api.patch(f"{CONFIG_MAPS}/{self._name}", patch, once=once) is not None


def _book_in(found: Json | None) -> Book:
    if found is None:
        return Book()
    try:
        return Book.model_validate_json(found["metadata"]["annotations"][BOOK_ANNOTATION])
    except (KeyError, ValidationError):
        message = f"The annotation {BOOK_ANNOTATION} of {NAMESPACE}/{found['metadata']['name']} is lost or garbled."
        fix = f"Put it back; or recover each fleetmend- fault that {SUMMARY} lists, and delete the ConfigMap."
        raise Permanent("fault_book_unreadable", message, fix=fix) from None


def _faults_on(nodes: Collection[str], configmap: Json) -> list[Isolation]:
    try:
        return [fault for fault in faults_in(configmap) if fault.node in nodes]
    except ValueError as error:
        raise _unreadable(error) from None


def _unreadable(error: ValueError) -> Transient:
    return Transient("summary_unreadable", f"What is isolated is unknown: {error}.", fix="Check ClusterD.")
