"""Node conditions and Slurm's drain reasons, as alerts for a pool's own routes."""

import asyncio
import time
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from fleetmend.activities.schedulers.kubernetes.client import Json, KubeApi
from fleetmend.activities.schedulers.kubernetes.digests import node_from
from fleetmend.activities.schedulers.kubernetes.scheduler import NODES
from fleetmend.activities.schedulers.slurm.scheduler import SlurmScheduler
from fleetmend.client.asynchronous import Client
from fleetmend.config.settings import Config
from fleetmend.contracts.alerts import Alert, Delivery, Source
from fleetmend.contracts.nodes import Node
from fleetmend.diagnosis.alerts.routing import Router
from fleetmend.diagnosis.alerts.senders.node_conditions import NOT_READY, alerts_of, is_due

# As Alertmanager does, so that a fault whose run was refused or terminated is heard again.
_REPEAT_EVERY = timedelta(hours=1)
_NOT_READY_FOR = timedelta(minutes=5)

Findings = Iterable[tuple[Node, list[Alert]]]


def is_in_pool(config: Config, pool: str, node: Node) -> bool:
    settings = config.pools[pool]
    name = node.vm if settings.provider == "gce" else node.name
    return name is not None and (settings.kind is not None or settings.may_hold(pool, name))


class Announcer:
    """Delivers what holds now, once and then at long intervals."""

    def __init__(self, client: Client, config: Config, pool: str, router: Router) -> None:
        self._client, self._config, self._pool, self.router = client, config, pool, router
        self._delivered: dict[str, float] = {}

    async def announce(self, source: Source, findings: Findings) -> None:
        now, due = time.monotonic(), dict[str, Alert]()
        last, holding = self._delivered, dict[str, float]()
        for node, alerts in findings:
            for alert in alerts if is_in_pool(self._config, self._pool, node) and not node.opted_out else ():
                # A check may drain its node again at every pass, and Slurm dates each anew.
                episode = alert.labels["reason"] if source is Source.SLURM else alert.started_at
                key = f"{node.uid} {alert.labels['alertname']} {alert.labels.get('xid')} {episode}"
                # A node that we hold has its run, whose validation an old fault must not fail.
                if key in last and (node.mark or now - last[key] < _REPEAT_EVERY.total_seconds()):
                    holding[key] = last[key]
                else:
                    due[key] = alert
        if due:
            delivery = Delivery(source=source, alerts=tuple(due.values()))
            await self._client.deliver(self.router.batches(delivery, datetime.now(UTC)))
        self._delivered = holding | dict.fromkeys(due, now)


class ConditionWatch:
    def __init__(self, api: KubeApi, announcer: Announcer, speedup: float) -> None:
        self._api, self._announcer = api, announcer
        self._patience = max(_NOT_READY_FOR / speedup, timedelta(seconds=5))
        self._troubled: dict[str, tuple[Node, list[Alert]]] = {}
        self.news = asyncio.Event()

    async def listen(self) -> None:
        self._troubled = {}
        async for raw in self._api.watch(NODES, on_deletion=self._forget):
            self._read(raw)

    def _forget(self, uid: str) -> None:
        self._troubled.pop(uid, None)

    def _read(self, raw: Json) -> None:
        # Most clusters have conditions that are always abnormal and mean nothing, so only a route makes one an alert.
        if alerts := [alert for alert in alerts_of(raw) if self._announcer.router.takes(alert)]:
            node = node_from(raw, self._api.settings)
            # Our own restart makes it so.
            alerts = [alert for alert in alerts if not (node.mark and alert.labels["alertname"] == NOT_READY)]
            self._troubled[node.uid] = (node, alerts)
            self.news.set()
        else:
            self._forget(raw["metadata"]["uid"])

    async def announce(self) -> None:
        now = datetime.now(UTC)
        findings = [
            (node, [a for a in alerts if is_due(a, now, self._patience)]) for node, alerts in self._troubled.values()
        ]
        await self._announcer.announce(Source.KUBERNETES, findings)


async def announce_drains(slurm: SlurmScheduler, announcer: Announcer) -> None:
    await announcer.announce(Source.SLURM, await slurm.failed_checks())
