"""What a worker or a gateway would find wrong with a config that loads, as it starts or later."""

import asyncio
from collections.abc import Mapping

from fleetmend.activities.errors import AdapterError
from fleetmend.activities.notify import services
from fleetmend.activities.notify.secrecy import withholding_logs
from fleetmend.config.notify import Channel, by_name
from fleetmend.config.settings import Config
from fleetmend.contracts.errors import ConfigError
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.requests import Request
from fleetmend.contracts.text import counted
from fleetmend.diagnosis.alerts.overlap import shadowed
from fleetmend.diagnosis.alerts.routing import Router
from fleetmend.workers.doctor.checks import Check, Checks, failed, failure, ok, unchecked, warning
from fleetmend.workers.gateway.caller_secrets import Secrets
from fleetmend.workers.registry import runbooks
from fleetmend.workers.schedules import wanted_schedules


def request_models() -> Mapping[str, type[Request]]:
    return {name: runbook.request_model for name, runbook in runbooks().items()}


def route_name(config: Config, place: int) -> str:
    match = ", ".join(f"{label}={'|'.join(patterns)}" for label, patterns in config.routes[place].match.items())
    return f"routes.{place} ({match})"


async def overall(config: Config, source: str | None) -> Checks:
    add_one = "Add one, or write a config with `fleetmend init` and name it in --config or FLEETMEND_CONFIG."
    loaded = f"{source} loads" if source else "No config file is named"
    if config.pools:
        yield ok("config", f"{loaded}: mode {config.mode}, {counted(len(config.pools), 'pool')}.")
    elif config.mode is Mode.OBSERVE:
        yield warning("config", f"{loaded}, and there is no pool to check.", add_one)
    else:
        yield failed("config", f"{loaded}, but in mode {config.mode} a worker needs pools.", add_one)
    for name, pool in config.pools.items():
        if "mode" in pool.model_fields_set and config.mode.lowered_to(pool.mode) is not pool.mode:
            summary = f"Pool {name} asks for mode {pool.mode}, but the top level's {config.mode} is a ceiling."
            yield warning("config.mode", summary, "Raise the top level's, and give the other pools the lower one.")
    budgets = {"budget": config.budget, "budget.per_domain": config.budget.per_domain}
    for key, caps in (budgets | {f"pools.{name}.budget": pool.budget for name, pool in config.pools.items()}).items():
        if 0 in caps.model_dump(include={"out_of_service", "disrupting"}).values():
            yield warning("config.budget", f"{key} has a cap of 0, so runs are refused.", "Raise it, or use a pause.")
    if config.speedup != 1:
        yield warning("speedup", f"Every wait is divided by {config.speedup:g}.", "Outside a drill, remove speedup.")


async def routes(config: Config) -> Checks:
    if not config.routes:
        if any(pool.kind is None for pool in config.pools.values()):
            fix = "Add some; see docs/guides/connect-alerts.md."
            yield warning("routes", "There are no routes, so alerts start nothing.", fix)
        return
    try:
        Router(config, request_models())
    except ConfigError as error:
        yield failure("routes", error, "Correct that route; docs/reference/alerts.md lists its keys.")
    else:
        yield ok("routes", f"{counted(len(config.routes), 'route')}, each fit for its runbook and pool.")
    for place, takers in shadowed(config.routes).items():
        earlier = " and ".join(f"routes.{taker}" for taker in takers)
        summary = f"{route_name(config, place)} is shadowed: every alert that it matches goes to {earlier} first."
        yield warning("routes.order", summary, f"Move it above routes.{takers[0]}, or remove it.")


async def schedules(config: Config) -> Checks:
    if config.schedules:
        try:
            wanted_schedules(config, request_models())
        except ConfigError as error:
            yield failure("schedules", error, "Correct that schedule; docs/setup/schedules.md lists its keys.")
        else:
            yield ok("schedules", f"{counted(len(config.schedules), 'schedule')}, each fit for its runbook and pool.")


async def gateway(config: Config) -> Checks:
    yield await asyncio.to_thread(_gateway_files, config)


def _gateway_files(config: Config) -> Check:
    settings = config.gateway
    try:
        Secrets(settings.callers)
        if settings.tls:
            from fleetmend.workers.gateway.server import tls_context

            tls_context(settings.tls)
    except ConfigError as error:
        fix = "Mend that file; `openssl rand -hex 32` makes a token. Where no gateway runs, --site leaves this out."
        return failure("gateway", error, fix)
    if settings.callers:
        return ok("gateway", f"{counted(len(settings.callers), 'caller')}; the secret files are in order.")
    if config.mode is Mode.OBSERVE:
        return ok("gateway", f"Set to listen on {settings.listen}, for anyone on this machine.")
    return warning("gateway", "Anyone on its machine can start and approve runs.", "Add gateway.callers.")


async def channels(config: Config) -> Checks:
    if not config.notify and config.mode is not Mode.OBSERVE:
        fix = "Add a channel to notify; see docs/setup/notifications.md."
        yield warning("notify", "Nobody is told when a run needs a person.", fix)
    for name, channel in by_name(config.notify).items():
        try:
            await asyncio.to_thread(_load, channel)
        except (AdapterError, ConfigError) as error:
            problem = error.message if isinstance(error, AdapterError) else str(error)
            yield failed("notify", f"{name}: {problem}.", "Correct its URL, or the file that holds it.")
        else:
            yield ok("notify", f"{name} has a usable URL.")
    if config.notify:
        yield unchecked("notify.delivery", "Nothing was sent.", "Run `fleetmend notify --test`.")


def _load(channel: Channel) -> None:
    with withholding_logs():
        url = channel.url()
        if channel.kind == "apprise":
            services.load(url)
