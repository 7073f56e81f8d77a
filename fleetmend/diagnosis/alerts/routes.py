"""A route of the config, checked against its runbook and ready to match."""

import fnmatch
import json
import re
from collections.abc import Mapping
from string import Template
from typing import Any

from pydantic import AliasChoices, ValidationError
from pydantic_core import to_jsonable_python

from fleetmend.config.settings import Config
from fleetmend.contracts.errors import ConfigError
from fleetmend.contracts.mistakes import explain, suggest
from fleetmend.contracts.requests import GCE, PoolKind, Request, VmRequest
from fleetmend.contracts.workload_requests import SlowWorkload, is_scheduled
from fleetmend.contracts.xids import Recovery
from fleetmend.diagnosis.alerts.labels import Labels, NamedMachine
from fleetmend.diagnosis.alerts.overlap import route_key
from fleetmend.diagnosis.xids import rule_for

# What each kind of pool's targets are called, and an example.
_TARGETS = {
    None: ("a VM", "projects/project/zones/zone/instances/vm"),
    PoolKind.NICO: ("a NICo id", "fm100ht" + "0" * 52),
    PoolKind.ASCEND: ("an Ascend node", "node"),
}
_LONGEST_INPUTS = 50_000


class BadInputs(Exception):
    pass


class CheckedRoute:
    def __init__(self, config: Config, place: int, models: Mapping[str, type[Request]]) -> None:
        route, where = config.routes[place], f"routes.{place}"
        self.pool, self.key = config.pool_of(route), route_key(route)
        kind = config.pools[self.pool].kind
        in_nico, (target, any_target) = kind is PoolKind.NICO, _TARGETS[kind]
        provider = config.pools[self.pool].provider
        target = f"a {provider} machine" if provider not in (None, GCE) else target
        fitting = [
            name
            for name, model in models.items()
            if (model.pool_kind is kind if kind else issubclass(model, VmRequest | SlowWorkload))
            and model.provider in (None, provider)
        ]
        if route.runbook not in fitting:
            unfit = f"does not take {target}, so no alert can start it in pool {self.pool}"
            problem = unfit if route.runbook in models else "is unknown"
            raise ConfigError(f"{where}.runbook: {route.runbook} {problem} ({suggest(route.runbook, fitting)})")
        if taken := [key for key in Request.model_fields if key in route.inputs]:
            raise ConfigError(
                f"{where}.inputs cannot set {', '.join(taken)}: "
                "the alert gives the target and the time, and pool and mode are keys of the route itself"
            )
        self.runbook, self.mode = route.runbook, route.mode
        self.target_label = route.target_label or ("machine_id" if in_nico else None)
        self._any_target = any_target
        self._model, self._xids = models[route.runbook], config.pools[self.pool].xids
        self.workload = Template(route.workload) if route.workload else None
        if self.workload and not (
            issubclass(self._model, SlowWorkload) and self.workload.is_valid() and is_scheduled(self.workload.template)
        ):
            raise ConfigError(f"{where}.workload is for {SlowWorkload.runbook}: job/$LABEL or pods/NAMESPACE/SELECTOR")
        self.takes_the_site = in_nico and not (route.target_label or self._model.model_fields["target"].is_required())
        """Whether an alert that names no machine is about the whole site, as NICo's own are."""
        self._patterns = {
            label: re.compile("|".join(fnmatch.translate(pattern.strip()) for pattern in patterns), re.IGNORECASE)
            for label, patterns in route.match.items()
        }
        self._inputs = {self._field_for(key): value for key, value in route.inputs.items()}
        try:
            self.inputs_for("Example", 79)
        except BadInputs as error:
            raise ConfigError(f"{where}.inputs: {error}") from None
        self.effect = (self.pool, self.runbook, self.mode, repr(self._inputs))
        """Equal for routes that differ only in what they match."""

    def matches(self, labels: Labels) -> bool:
        return all((value := labels.get(label)) and fits.match(value) for label, fits in self._patterns.items())

    def workload_in(self, labels: Labels) -> NamedMachine:
        """With no names if a label is missing, or holds what no job's name could."""
        assert self.workload is not None
        values = {label: labels.get(label) for label in self.workload.get_identifiers()}
        target = self.workload.substitute(values)
        try:
            plain = all(re.fullmatch(r"[\w.+-]+", value) for value in values.values()) and SlowWorkload(target=target)
        except ValidationError:
            plain = False
        return NamedMachine((("workload", target),) if plain else (), "", "", is_workload=True)

    def fixed_input(self, field: str) -> object:
        return self._inputs.get(field)

    def inputs_for(self, name: str, xid: int | None) -> dict[str, Any]:
        inputs = self._model.inputs_for_alert(name, xid) | self._inputs
        try:
            self._model.model_validate(inputs | {"target": self._any_target})
        except ValidationError as error:
            raise BadInputs(explain(error, self._model)) from None
        plain: dict[str, Any] = to_jsonable_python(inputs)
        if len(json.dumps(plain)) > _LONGEST_INPUTS:
            raise BadInputs(f"they are longer than {_LONGEST_INPUTS:,} characters")
        return plain

    def is_knock_on(self, xid: int | None, recovery: str | None) -> bool:
        return xid is not None and bool(rule_for(xid, self._xids, Recovery(recovery) if recovery else None).knock_on)

    def _field_for(self, key: str) -> str:
        """So that a route's `reason` replaces the alert's `reasons`, and does not stand beside it."""
        for name, field in self._model.model_fields.items():
            alias = field.validation_alias
            if isinstance(alias, AliasChoices) and key in alias.choices and name in alias.choices:
                return name
        return key
