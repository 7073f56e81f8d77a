"""The command behind scripts/chaos."""

import asyncio
import json
import os
import shutil
import signal
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

import click

import tests.conftest  # noqa: F401 - keeps every process away from real fleets and credentials
from fleetmend.simulator.cluster import Cluster
from fleetmend.simulator.slurm.daemons import why_no_slurm
from tests.chaos import plan
from tests.chaos.stories import STORIES
from tests.chaos.tally import WaveLog, figures_of, this_code, total
from tests.chaos.wave import play
from tests.chaos.worker import SAFEGUARDS

RUNBOOKS = sorted({story.model.runbook for story in STORIES.values()})


@click.command("scripts/chaos")
@click.option("--seed", default=1, show_default=True, help="Of the first round; each further round takes the next.")
@click.option("--runs", type=click.IntRange(1), help="Go on until this many were faulted. Default: one round.")
@click.option("--fault", "faults", multiple=True, type=click.Choice(plan.FAULTS), help="Repeatable. Default: all.")
@click.option("--runbook", "runbooks", multiple=True, type=click.Choice(RUNBOOKS), help="Repeatable. Default: all.")
@click.option("--story", "stories", multiple=True, type=click.Choice(STORIES), help="Repeatable. Default: all.")
@click.option("--quick", is_flag=True, help="One small wave, with every runbook and mixed faults.")
@click.option("--without", type=click.Choice(SAFEGUARDS), help="Take this safeguard out of the workers.")
@click.option("--jobs", default=1, type=click.IntRange(1), help="How many waves to play at once. Default: one.")
@click.option(
    "--log",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Append each wave's figures here. A wave that it has for this code is counted, and not played again.",
)
@click.option("--patience", default=600, show_default=True, help="Seconds after which a machine's run counts as stuck.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures as one JSON document.")
def main(seed, runs, faults, runbooks, stories, quick, without, jobs, log, patience, as_json):
    """Injects faults into real runs, and checks the servers' logs against eleven rules. A violation exits with 1."""
    if quick and (runs or faults or runbooks or stories):
        raise click.UsageError("--quick has its own runs, faults, runbooks and stories.")
    if quick:
        waves = [(f"--seed {seed} --quick", plan.quick_wave(seed))]
    else:
        waves = _waves(seed, faults, runbooks, stories, for_ever=bool(runs))
    suffix = f" --without {without}" if without else ""
    waves = ((f"scripts/chaos {flags}{suffix}", aims) for flags, aims in waves)
    # So that frozen workers are killed too.
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    signal.signal(signal.SIGTERM, lambda *_: os.kill(os.getpid(), signal.SIGINT))
    how = partial(_play_here, without=without) if jobs == 1 else _play_in_a_process
    done, finished = [], False
    with suppress(KeyboardInterrupt):
        asyncio.run(_campaign(done, waves, runs, jobs, log and WaveLog(log, this_code()), partial(how, patience)))
        finished = True
    figures = total(done)
    summary = f"{figures['faulted']} of {figures['runs']} runs were faulted; {len(figures['violations'])} violations."
    click.echo(json.dumps(figures, indent=1) if as_json else summary)
    sys.exit(1 if figures["violations"] else 0 if finished else 130)


def _waves(seed, faults, runbooks, stories, *, for_ever):
    chosen = [name for name in stories or STORIES if STORIES[name].model.runbook in (runbooks or RUNBOOKS)]
    for story, why in {"slurm": why_no_slurm(), "bucket": not shutil.which("gcloud") and "gcloud is missing"}.items():
        if why and story in chosen:
            click.echo(f"The story {story} is left out: {why}.", err=True)
            chosen.remove(story)
    hitting = [fault for fault in dict.fromkeys(faults or plan.FAULTS) if plan.can_hit(fault, chosen)]
    if not hitting or set(faults) - set(hitting):
        idle = next((fault for fault in faults if fault not in hitting), "any fault")
        raise click.UsageError(f"These runbooks and stories have no write for {idle} to hit.")
    filters = "".join([*(f" --runbook {name}" for name in runbooks), *(f" --story {name}" for name in stories)])
    waves = islice(plan.waves(seed, hitting, chosen), None if for_ever else len(hitting))
    return ((f"--seed {number} --fault {fault}{filters}", aims) for number, fault, aims in waves)


async def _campaign(done, waves, runs, jobs, log, play_one):
    async def take_waves():
        while not (runs and sum(wave["faulted"] for wave in done) >= runs) and (planned := next(waves, None)):
            if not (wave := log and log.waves.get(planned[0])):
                wave = await play_one(*planned)
                if log:
                    log.add(wave)
            done.append(wave)

    # Not gather, which at a Ctrl-C returns while the other waves are still tidying up.
    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(jobs):
                group.create_task(take_waves())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


async def _play_here(patience, command, aims, *, without):
    folder, began, keep = Path(tempfile.mkdtemp(prefix="chaos-")), time.monotonic(), True
    try:
        with Cluster(folder / "cluster") as cluster:
            verdict = await play(aims, folder, cluster, without=without, patience=patience)
        keep = bool(verdict.violations)
    except asyncio.CancelledError:
        keep = False
        raise
    finally:
        if keep:
            click.echo(f"The evidence and the logs are in {folder}. Repeat: {command}", err=True)
        else:
            shutil.rmtree(folder, ignore_errors=True)
    wave = figures_of(verdict, command=command, seconds=time.monotonic() - began)
    click.echo("{command}: {faulted} of {runs} faulted in {seconds} s".format(**wave), err=True)
    for violation in verdict.violations:
        click.echo(f"  Rule {violation.rule} is broken on {violation.machine}: {violation.fact}.", err=True)
    return wave


async def _play_in_a_process(patience, command, aims):
    """A wave's servers share an interpreter, which one wave keeps busy."""
    words = [sys.executable, "-m", "tests.chaos", *command.split()[1:], "--patience", str(patience), "--json"]
    # In a session of its own, or a Ctrl-C would reach it twice and cut its tidying up short.
    process = await asyncio.create_subprocess_exec(*words, stdout=asyncio.subprocess.PIPE, start_new_session=True)
    try:
        printed, _ = await process.communicate()
    finally:
        if process.returncode is None:
            process.terminate()
            await process.communicate()
    if not printed or not (waves := json.loads(printed)["waves"]):
        raise click.ClickException(f"{command} did not finish.")
    return waves[0]


main(prog_name="scripts/chaos")
