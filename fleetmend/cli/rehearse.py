"""`fleetmend rehearse`."""

import sys
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

import click

from fleetmend.cli import rendering
from fleetmend.cli.common import current_config, say
from fleetmend.cli.options import config_option, json_option
from fleetmend.contracts.durations import moment
from fleetmend.contracts.errors import ConfigError, FleetmendError
from fleetmend.diagnosis.alerts.reading import BadDelivery
from fleetmend.diagnosis.alerts.recordings import read_recordings
from fleetmend.diagnosis.alerts.rehearsal import Rehearsed
from fleetmend.diagnosis.alerts.rehearsal import rehearse as play
from fleetmend.workers.registry import runbooks


@click.command()
@click.argument("file", type=click.File("rb"))
@config_option
@json_option
def rehearse(file: BinaryIO, config_file: Path | None, as_json: bool) -> int:
    """Play saved deliveries against a config, offline."""
    config = current_config()
    if not config.routes:
        raise ConfigError("The config has no routes, so every alert would be ignored. Name one that has with --config.")
    try:
        recordings = read_recordings(file.read(), datetime.now(UTC))
    except BadDelivery as error:
        raise FleetmendError(f"Cannot rehearse {file.name}. {error}") from None
    models = {name: runbook.request_model for name, runbook in runbooks().items()}
    with click.progressbar(
        length=2 * len(recordings), label="Playing", file=sys.stderr, hidden=not sys.stderr.isatty()
    ) as bar:
        played = play(config, models, recordings, bar.update)
    say(f"Played {len(recordings)} deliveries as if every run were approved at once. Names are taken at face value.")
    click.echo(played.model_dump_json() if as_json else _told(played))
    return 0


def _told(played: Rehearsed) -> str:
    rows = [("TIME", "WHAT", "TARGET", "WHY")]
    for (at, what, why), group in groupby(played.steps, lambda step: (step.at, step.what, step.why)):
        targets = [step.target for step in group]
        more = f" and {len(targets) - 1} more"
        for target in targets if len(targets) <= rendering.MOST_ALIKE else [targets[0] + more]:
            rows.append((moment(at), what, target, why))
    totals = played.totals
    return (
        f"{rendering.columns(rows)}\n\n"
        f"Ignored: {totals['ignored']} alerts. Repaired: {totals['repaired']}. Queued: {totals['queued']}. "
        f"Stopped by the breaker: {totals['stopped_by_breaker']}. Left to a person: {totals['needs_human']}. "
        f"Most out of service at once: {played.budget.most_out_of_service}."
    )
