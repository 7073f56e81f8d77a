"""Alerts from a Pub/Sub subscription. A message is acknowledged only once Temporal holds it."""

import asyncio
from datetime import UTC, datetime

from fleetmend.activities.providers.gce.pubsub import Subscriber
from fleetmend.client.asynchronous import Client
from fleetmend.contracts.alerts import Delivery, Source
from fleetmend.diagnosis.alerts.routing import Router
from fleetmend.diagnosis.alerts.senders.pubsub import read_push

_SECONDS_AFTER_NOTHING = 1


async def pull(subscriber: Subscriber, router: Router, client: Client) -> None:
    while True:
        if not (messages := await subscriber.pull()):
            await asyncio.sleep(_SECONDS_AFTER_NOTHING)
            continue
        alerts = tuple(alert for message in messages.values() for alert in read_push({"message": message}, ""))
        await client.deliver(router.batches(Delivery(source=Source.PUBSUB, alerts=alerts), datetime.now(UTC)))
        await subscriber.acknowledge([*messages])
