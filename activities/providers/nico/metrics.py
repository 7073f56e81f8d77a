"""NICo's metrics page, which has the monitors' errors that no RPC returns."""

import asyncio
import math
from dataclasses import dataclass

from prometheus_client.parser import text_string_to_metric_families

from fleetmend.activities.errors import Transient
from fleetmend.activities.providers.nico.digests import bounded
from fleetmend.activities.web import NoReply, session

# A site may publish every series under both.
_PREFIXES = ("carbide_", "nico_")


@dataclass(frozen=True)
class Sample:
    name: str
    """Without its prefix, like `gpus_total_count`."""
    labels: dict[str, str]
    value: float


async def read_metrics(url: str, timeout: float) -> list[Sample]:
    try:
        async with session(url, None, timeout) as client:
            reply = await client.get(url)
        if reply.status_code != 200:
            problem = f"it answered {reply.status_code}"
        elif (samples := await asyncio.to_thread(samples_from, reply.text)) is not None:
            return samples
        else:
            problem = "it has none of NICo's series"
    except NoReply as error:
        problem = str(error)
    except (ValueError, IndexError):
        problem = "it is not in Prometheus's text format"
    fix = "Set nico.metrics to NICo's own page, like http://nico:1080/metrics, and check the worker's route to it."
    raise Transient("metrics_unreachable", f"Cannot read NICo's metrics at {url}: {problem}.", fix=fix)


def samples_from(page: str) -> list[Sample] | None:
    """Each series once, without stale ones. None if the page is not NICo's."""
    # Histograms' buckets are most of the page, and the parser is slow.
    lines = [line for line in page.split("\n") if line.startswith(_PREFIXES) and "_bucket{" not in line]
    found: dict[object, Sample] = {}
    for family in text_string_to_metric_families("\n".join(lines)):
        for sample in family.samples:
            labels = dict(sample.labels)
            if labels.pop("fresh", "true") == "true" and math.isfinite(sample.value):
                name, shown = sample.name.partition("_")[2], {key: bounded(text) for key, text in labels.items()}
                found.setdefault((name, frozenset(labels.items())), Sample(name, shown, float(sample.value)))
    return list(found.values()) if lines else None
