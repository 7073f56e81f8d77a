"""Which alerts call for which runbook on which machine. Whether that machine exists is for the intake to find out."""

import math
from collections import Counter
from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import lru_cache

from fleetmend.config.settings import Config
from fleetmend.contracts.alerts import Alert, Batch, Delivery, Disposition
from fleetmend.contracts.durations import moment, spoken
from fleetmend.contracts.requests import GpuFault, Request
from fleetmend.contracts.text import inert
from fleetmend.contracts.xids import RECOVERY_LABEL, SXIDS, Recovery, Remedy, code_name
from fleetmend.diagnosis.alerts.batching import LONGEST_NAME, AlertGroup, Drop, PoolShare
from fleetmend.diagnosis.alerts.labels import CODE_LABELS, MACHINE_LABELS, Labels, Spellings
from fleetmend.diagnosis.alerts.routes import BadInputs, CheckedRoute
from fleetmend.diagnosis.xids import rule_for, takes_a_recovery

_CLOCK_SKEW = timedelta(minutes=10)
_MOST_FAULTS = 10_000


class Router:
    def __init__(self, config: Config, models: Mapping[str, type[Request]], pool: str | None = None) -> None:
        """`models` has each runbook's request by its name. Raises ConfigError for a route that could never work.

        With a `pool` only its routes count, since another cluster may have a node of the same name.
        """
        routes = (CheckedRoute(config, place, models) for place in range(len(config.routes)))
        self._routes = [route for route in routes if pool in (None, route.pool)]
        self._matched_labels = tuple(dict.fromkeys(label for route in config.routes for label in route.match))
        self._max_age = config.alerts.max_age
        self._xids = {name: pool.xids for name, pool in config.pools.items()}
        self._triages = {name for name, model in models.items() if issubclass(model, GpuFault)}

    def takes(self, alert: Alert) -> bool:
        labels = Labels(alert.labels, Spellings(tuple(alert.labels)))
        return any(route.matches(labels) for route in self._routes)

    def batches(self, delivery: Delivery, now: datetime) -> list[Batch]:
        """Their counts add up to the delivery's alerts, those left out by the sender included."""
        pools = dict.fromkeys([*(route.pool for route in self._routes), None])
        shares = {pool: PoolShare(pool, delivery.source, now) for pool in pools}
        routed, spellings = Counter[str | None](), lru_cache(Spellings)
        for alert in delivery.alerts:
            labels = Labels(alert.labels, spellings(tuple(alert.labels)))
            route = next((route for route in self._routes if route.matches(labels)), None)
            share = shares[route.pool if route else None]
            if route:
                routed[route.pool] += 1
                share.routes.add(route.key)
            if drop := self._take(alert, labels, route, share, now):
                share.drop(drop)
        if delivery.truncated:
            _share_out_truncated(delivery, routed or Counter({None: 1}), shares)
        return [batch for share in shares.values() for batch in share.batches()]

    def _take(
        self, alert: Alert, labels: Labels, route: CheckedRoute | None, share: PoolShare, now: datetime
    ) -> Drop | None:
        """Adds the alert to its fault, or says why not."""
        name = labels.get("alertname")
        target_label = route.target_label if route else None
        machine = route.workload_in(labels) if route and route.workload else labels.machine(target_label)
        if alert.fate is not None:
            return Drop(name, alert.fate, alert.why, machine.names)
        if alert.vouched_at and now - alert.vouched_at > self._max_age:
            why = f"it dates from {moment(alert.vouched_at)}, and alerts.max_age is {spoken(self._max_age)}"
            return Drop(name, Disposition.TOO_OLD, why, machine.names)
        if route is None:
            why = "no route matches" if self._routes else "the config has no routes"
            return Drop(name, Disposition.UNMATCHED, why, labels.tried(self._matched_labels))
        if not (machine.names or route.takes_the_site):
            wanted = route.workload.get_identifiers() if route.workload else filter(None, [route.target_label])
            tried = labels.tried(tuple(wanted) or MACHINE_LABELS)
            return Drop(
                name, Disposition.NO_TARGET, "no label names a machine; a route's target_label can say which", tried
            )
        xid = labels.xid
        recovery = _recovery(xid, str(route.fixed_input("recovery") or labels.get(RECOVERY_LABEL)))
        key = (route.effect, machine.identity, name.lower() if xid is None else xid, recovery)
        if (group := share.groups.get(key)) is None:
            if why_ignored := self._why_ignored(route, xid, recovery):
                return Drop(name, Disposition.IGNORED, why_ignored, machine.names)
            if len(share.groups) >= _MOST_FAULTS:
                return Drop(
                    "others", Disposition.TRUNCATED, f"one delivery may hold {_MOST_FAULTS:,} faults for a pool"
                )
            try:
                inputs = route.inputs_for(inert(name, LONGEST_NAME), xid)
                # With no code at all, the probe decides. One that cannot be read may have been a grave one.
                if route.runbook in self._triages and labels.has_a_code and not inputs.keys() & {"xid", "symptom"}:
                    raise BadInputs("xid is missing")
            except BadInputs as error:
                why = f"{route.runbook} cannot take it: {error}"
                return Drop(name, Disposition.BAD_INPUTS, why, labels.tried(CODE_LABELS) + machine.names)
            if recovery and route.runbook in self._triages:
                inputs = {"recovery": recovery.value} | inputs
            group = share.groups[key] = AlertGroup(route, machine, name, xid, inputs)
        group.add(alert.summary, _believable(alert.started_at, now), labels.gpu)
        group.may_be_newer |= alert.may_be_newer
        return None

    def _why_ignored(self, route: CheckedRoute, xid: int | None, recovery: Recovery | None) -> str | None:
        """Other runbooks get every code that their route matches, unless the driver itself calls it harmless."""
        if xid is None or not (route.runbook in self._triages or recovery is Recovery.NONE):
            return None
        rule = rule_for(xid, self._xids[route.pool], recovery)
        return f"{code_name(xid)} ({rule.meaning}) calls for nothing" if rule.first is Remedy.IGNORE else None


def _recovery(xid: int | None, said: str) -> Recovery | None:
    if xid is None or not takes_a_recovery(xid):
        return None
    try:
        recovery = Recovery(said[:100])
    except ValueError:
        return None  # the number alone decides
    # An SXid counts as fatal anyway, and should be one fault whoever sends it.
    return None if xid in SXIDS and recovery is not Recovery.NONE else recovery


def _believable(time: datetime | None, now: datetime) -> datetime | None:
    return time if time and time.tzinfo and time.year >= 2000 and time <= now + _CLOCK_SKEW else None


def _share_out_truncated(
    delivery: Delivery, routed: Counter[str | None], shares: Mapping[str | None, PoolShare]
) -> None:
    """Takes the alerts that were left out to be like those that came."""
    left, weight = delivery.truncated, routed.total()
    for pool, alerts in routed.most_common():
        count = math.ceil(left * alerts / weight)
        left, weight = left - count, weight - alerts
        if count:
            share, why = shares[pool], "the sender left them out and will not send them; set its max_alerts to 0"
            share.drop(Drop("others", Disposition.TRUNCATED, why), count)
            share.unseen_machines = math.ceil(delivery.truncated * share.machines / max(len(delivery.alerts), 1))
