"""What the workers would find in the cluster, in Slurm and in Pub/Sub, and whether a route would take it."""

from collections import Counter

from fleetmend.activities.errors import Permanent
from fleetmend.activities.providers.gce.pubsub import CONSUME, Subscriber
from fleetmend.activities.schedulers.kubernetes.remediation_requests import REQUESTS
from fleetmend.activities.schedulers.kubernetes.scheduler import NODES
from fleetmend.config.patterns import fits_any
from fleetmend.config.settings import Config
from fleetmend.contracts.text import counted, some
from fleetmend.diagnosis.alerts.routing import Router
from fleetmend.diagnosis.alerts.senders.node_conditions import alerts_of
from fleetmend.diagnosis.alerts.senders.slurm_drains import SLURM_DRAIN
from fleetmend.diagnosis.remediation_requests import RemediationRequest
from fleetmend.workers.doctor.checks import Checks, failed, ok, warning
from fleetmend.workers.doctor.pool import Pool
from fleetmend.workers.doctor.settings import request_models


async def conditions(pool: Pool) -> Checks:
    if pool.settings.kubernetes is None or not pool.settings.kubernetes.watch_conditions:
        return
    name, router = "conditions", Router(pool.config, request_models(), pool.name)
    if not any(pool.config.pool_of(route) == pool.name for route in pool.config.routes):
        yield warning(name, "The pool has no route, so no condition starts anything.", "See docs/setup/detectors.md.")
        return
    found = [alert async for node in pool.schedulers.kube_api(pool.name).each(NODES) for alert in alerts_of(node)]
    routed = Counter(router.takes(alert) for alert in found)
    others = some(alert.labels["alertname"] for alert in found if not router.takes(alert))
    unrouted = f" No route takes {others}." * bool(others)
    yield ok(name, f"{counted(routed[True], 'condition')} would be taken as alerts now.{unrouted}")


async def requests(pool: Pool) -> Checks:
    if pool.settings.kubernetes is None or not (actions := pool.settings.kubernetes.nvsentinel_actions):
        return
    try:
        found = [RemediationRequest.of(raw) async for raw in pool.schedulers.kube_api(pool.name).each(REQUESTS)]
    except Permanent as error:
        if error.reason != "not_found":
            raise
        yield failed(
            "nvsentinel", "The cluster has no ExternalRemediationRequest.", "Install NVSentinel with its janitor."
        )
        return
    waiting = [request for request in found if request.is_released and request.is_unanswered]
    if others := [request.action for request in waiting if not fits_any(request.action, actions)]:
        summary = f"Requests for {some(others)} are open, and nvsentinel_actions does not take them."
        yield warning("nvsentinel", summary, "Add those actions, unless another remediator answers them.")
    else:
        yield ok("nvsentinel", f"{counted(len(waiting), 'request')} open.")


async def drains(pool: Pool) -> Checks:
    if pool.settings.slurm is None or not pool.settings.slurm.health_check_reasons:
        return
    routes = [route for route in pool.config.routes if pool.config.pool_of(route) == pool.name]
    if any(fits_any(SLURM_DRAIN, route.match.get("alertname", "*")) for route in routes):
        yield ok("slurm.drains", f"A route takes {SLURM_DRAIN}.")
    else:
        fix = f"Add {{match: {{alertname: {SLURM_DRAIN}}}, runbook: triage-gpu-fault, pool: {pool.name}}}."
        yield warning("slurm.drains", "No route takes a health check's drains.", fix)


async def subscriptions(config: Config) -> Checks:
    for each in config.alerts.pubsub:
        if await Subscriber(each, config.deadlines.request.total_seconds()).may_pull():
            yield ok("pubsub", f"May pull from {each.name}.")
        else:
            fix = f"Check that it exists, and grant {CONSUME} on it (roles/pubsub.subscriber)."
            yield failed("pubsub", f"This identity may not pull from {each.name}.", fix)
