"""`fleetmend run`: a subcommand per installed runbook, with options that follow from its request model."""

import shlex
from functools import partial
from typing import Any, get_origin

import click
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from fleetmend.cli.common import chosen_config_file, current_config, run_to_end, say
from fleetmend.cli.options import config_option, json_option, ssh_host_option
from fleetmend.cli.running import Launch, launch
from fleetmend.contracts.mistakes import explain, suggest
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.requests import Request
from fleetmend.workers.logs import configure_logging
from fleetmend.workers.registry import runbooks

_MODES = click.Choice([mode.value for mode in Mode], case_sensitive=False)
_COMMON_OPTIONS = (
    click.option("--dry-run", is_flag=True, help="The same as --mode observe."),
    click.option("--detach", is_flag=True, help="Start the run and return."),
    json_option,
    config_option,
)
# These are the config of the worker that `run` hosts, never part of the request.
_WORKER_OPTIONS = {
    "backup_to": click.option(
        "--backup-to", metavar="DESTINATION", help="gs://BUCKET/PREFIX, or a directory mounted in the guest."
    ),
    "backup_path": click.option(
        "--backup-path", multiple=True, metavar="DIRECTORY", help="What to save. Default: all Local SSD."
    ),
    "no_drain": click.option("--no-drain", is_flag=True, help="Act on a scheduler's node without draining it."),
    "ssh_host": ssh_host_option,
    "no_backup": click.option("--no-backup", is_flag=True, help="Give up the data on Local SSD."),
}


class _Runbooks(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(runbooks())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in runbooks():
            raise click.UsageError(f"There is no runbook {cmd_name} ({suggest(cmd_name, runbooks())})", ctx)
        return runbook_command(cmd_name, runbooks()[cmd_name].request_model)


def runbook_command(name: str, model: type[Request]) -> click.Command:
    own = [_option(key, field) for key, field in model.model_fields.items() if key not in ("target", "pool", "mode")]
    required, nargs = model.model_fields["target"].is_required(), -1 if model.several_targets else 1
    callback = partial(_run, model)
    command = click.Command(
        name,
        callback=callback,
        help=model.__doc__,
        params=[click.Argument(["target"], required=required, nargs=nargs), *own],
    )
    pool = click.option("--pool", help="Needed only where the target could be in several.")
    unset = model.default_mode or Mode.OBSERVE
    mode = click.option("--mode", type=_MODES, help=f"Default: the config's mode, and without one, {unset}.")
    of_worker = [_WORKER_OPTIONS[key] for key in model.worker_flags if key not in model.model_fields]
    for option in (pool, mode, *_COMMON_OPTIONS, *of_worker):
        option(command)
    return command


@click.group(cls=_Runbooks, options_metavar="", subcommand_metavar="RUNBOOK [TARGET] [OPTIONS]")
@config_option
def run(**_: Any) -> None:
    """Start a runbook, or pick up its open run, and follow it."""


def _option(name: str, field: FieldInfo) -> click.Option:
    extra: dict[str, Any] = field.json_schema_extra if isinstance(field.json_schema_extra, dict) else {}
    return click.Option(
        [extra.get("flag", f"--{name.replace('_', '-')}"), name],
        is_flag=field.annotation is bool,
        multiple=get_origin(field.annotation) in (tuple, list),
        metavar=extra.get("metavar"),
        help=field.description,
    )


def _run(model: type[Request], /, **given: Any) -> int:
    return run_to_end(launch(what_to_launch(model, given)))


def what_to_launch(model: type[Request], given: dict[str, Any]) -> Launch:
    if given["dry_run"] and given["mode"] not in (None, Mode.OBSERVE):
        raise click.UsageError(f"--dry-run contradicts --mode {given['mode']}.")
    if given.get("no_backup") and given.get("backup_to"):
        raise click.UsageError("--no-backup contradicts --backup-to.")
    if (given.get("reason") or "").strip() == "WHY":
        raise click.UsageError("Nothing was done: put your own reason in place of WHY. It is kept for the record.")
    if model.several_targets:
        given["target"] = ",".join(given["target"]) or None
    fields = {name: given[name] for name in model.model_fields if given[name] not in (None, (), False)}
    try:
        request = model.model_validate(fields | ({"mode": Mode.OBSERVE} if given["dry_run"] else {}))
    except ValidationError as error:
        raise click.UsageError(explain(error, model)) from None
    config, flags = current_config(), pool_flags(given)
    overrides: dict[str, Any] = {"pools": dict.fromkeys(config.pools, flags), "pool_defaults": flags} if flags else {}
    if "mode" not in config.model_fields_set:
        overrides |= {"mode": mode} if (mode := request.mode or model.default_mode) else {}
    elif request.mode and config.mode.lowered_to(request.mode) is not request.mode:
        say(f"The config's mode, {config.mode}, is a ceiling: --mode {request.mode} cannot raise it.")
    configure_logging(narrate=False)
    return Launch(
        request=request,
        config=config,
        flagged_config=current_config(overrides) if overrides else config,
        pool_flags=flags,
        detach=given["detach"],
        as_json=given["as_json"],
        command_to_act=_command_without_mode(model, given),
    )


def pool_flags(given: dict[str, Any]) -> dict[str, Any]:
    backup: dict[str, Any] = {}
    if given.get("backup_to"):
        backup |= {"destination": given["backup_to"], "policy": "required"}
    if given.get("no_backup"):
        backup["policy"] = "skip"
    if given.get("backup_path"):
        backup["paths"] = list(given["backup_path"])
    if given.get("ssh_host"):
        backup["ssh"] = {"host": given["ssh_host"]}
    return ({"backup": backup} if backup else {}) | ({"no_drain": True} if given.get("no_drain") else {})


def _command_without_mode(model: type[Request], given: dict[str, Any]) -> str:
    words = ["fleetmend", "run", model.runbook, *filter(None, [given["target"]])]
    given = given | {"config_file": chosen_config_file()}
    for option in click.get_current_context().command.params:
        value = given[option.name or ""]
        if value and option.name not in ("target", "mode", "dry_run", "detach", "as_json"):
            for item in value if option.multiple else [value]:
                words += [option.opts[0]] if item is True else [option.opts[0], str(item)]
    return shlex.join(words)
