"""The routes that take alerts. A delivery is acknowledged only once Temporal holds it."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from fastapi import APIRouter, Depends, Request

from fleetmend.config.gateway import GatewaySettings, Role
from fleetmend.contracts.alerts import AlertRecord, Batch, Disposition, Source
from fleetmend.contracts.base import Record
from fleetmend.contracts.text import inert
from fleetmend.diagnosis.alerts.reading import BadDelivery
from fleetmend.diagnosis.alerts.routing import Router
from fleetmend.diagnosis.alerts.sources import SENDERS, read_delivery
from fleetmend.workers.gateway.bodies import SMALL_BYTES, Room, busy
from fleetmend.workers.gateway.callers import Callers
from fleetmend.workers.gateway.link import Link
from fleetmend.workers.gateway.openapi import json_body

SOURCE_AT = {f"/v1/alerts/{source}": source for source in SENDERS}

_TURN_SECONDS = 3
# Parsed, a body takes several times its size. Always the same thread, whose freed memory the next one then reuses.
_LARGE_PARSER = ThreadPoolExecutor(1, "large-deliveries")


class Receipt(Record):
    alerts: int
    """How many the delivery held."""
    faults: int
    """What those that a route took came to: one for each machine and cause."""
    dropped: dict[Disposition, int]
    """Those that start nothing."""


class RecentAlerts(Record):
    alerts: list[AlertRecord]
    """Newest first."""
    counts: dict[Disposition, int]
    """Of every alert so far whose disposition is settled."""


class _Receiver:
    def __init__(self, settings: GatewaySettings, callers: Callers, router: Router, link: Link) -> None:
        self._callers, self._router, self._link = callers, router, link
        self._room = Room(settings, bodies=1.5)
        # A signature can be checked only after the body, and until then its sender must not crowd out the others.
        self._room_for_strangers = Room(settings, bodies=1)
        self._turn = asyncio.Lock()

    def route_for(self, source: Source) -> Callable[[Request], Awaitable[Receipt]]:
        async def receive(request: Request) -> Receipt:
            """Takes the sender's own payload. 200 means that Temporal holds it; on 503, send it again."""
            alerts, batches = await self._read(request, source)
            async with self._link.client() as client:
                await client.deliver(batches)
            dropped = Counter[Disposition]()
            for record in (record for batch in batches for record in batch.dropped):
                dropped[record.fate] += record.count
            receipt = Receipt(alerts=alerts, faults=sum(len(batch.faults) for batch in batches), dropped=dropped)
            request.state.log.update(receipt.model_dump(mode="json"))
            return receipt

        return receive

    async def _read(self, request: Request, source: Source) -> tuple[int, list[Batch]]:
        signers = self._callers.signers(request) if SENDERS[source].may_sign else {}
        if not signers:
            await self._callers.admit(request, [Role.ALERTS], token_in_query=SENDERS[source].token_in_query)
        async with (self._room_for_strangers if signers else self._room).holding(request) as body:
            if signers:
                await self._callers.admit_signed(request, signers, body)
            if len(body) <= SMALL_BYTES:
                return self._routed(source, body)
            try:
                await asyncio.wait_for(self._turn.acquire(), _TURN_SECONDS)
            except TimeoutError:
                raise busy() from None
            try:
                return await asyncio.get_running_loop().run_in_executor(_LARGE_PARSER, self._routed, source, body)
            finally:
                self._turn.release()

    def _routed(self, source: Source, body: bytes) -> tuple[int, list[Batch]]:
        now = datetime.now(UTC)
        try:
            delivery = read_delivery(source, body)
        except BadDelivery as error:
            why = str(error)
        else:
            return len(delivery.alerts), self._router.batches(delivery, now)
        if not SENDERS[source].never_refused:
            # A new one, whose traceback does not keep all that was parsed alive.
            raise BadDelivery(why)
        record = AlertRecord(at=now, source=source, name="", fate=Disposition.MALFORMED, why=inert(why, 300))
        return 1, [Batch(pool=None, dropped=(record,))]


def alert_routes(settings: GatewaySettings, callers: Callers, router: Router, link: Link) -> APIRouter:
    routes, receiver = APIRouter(tags=["alerts"]), _Receiver(settings, callers, router, link)
    for path, source in SOURCE_AT.items():
        fields = SENDERS[source].fields
        body = json_body({"type": "object", "properties": fields, "required": list(fields)})
        routes.post(path, name=f"deliver_{source.name.lower()}", openapi_extra=body)(receiver.route_for(source))

    @routes.get("/v1/alerts", dependencies=[Depends(callers.allowing(Role.VIEWER))])
    async def list_alerts() -> RecentAlerts:
        """What became of recent alerts."""
        async with link.client() as client:
            logs = await client.alerts()
        recent = [r.model_copy(update={"pool": r.pool or pool}) for pool, log in logs.items() for r in log.recent]
        return RecentAlerts(
            alerts=sorted(recent, key=lambda record: record.at, reverse=True),
            counts=sum((Counter(log.counts) for log in logs.values()), Counter()),
        )

    return routes
