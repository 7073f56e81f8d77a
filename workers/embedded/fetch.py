"""A child process that downloads the Temporal CLI: `fetch.py ROUTE SCRATCH BINARY`.

It is a process of its own because py-rattler can abort the interpreter at exit.
"""

import asyncio
import contextlib
import os
import signal
import sys
from pathlib import Path

PACKAGE = "temporalio-cli>=1.7,<2"
DEADLINE_SECONDS = 900


async def from_conda_forge(scratch: Path, binary: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        [PACKAGE],
        gateway=rattler.Gateway(cache_dir=scratch / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, target_prefix=binary.parents[1], cache_dir=scratch / "packages", show_progress=False)


async def from_temporal(scratch: Path, binary: Path) -> None:
    from temporalio.testing import WorkflowEnvironment

    # The SDK downloads only on the way to starting a server. This flag makes that one exit at once.
    failure = "nothing was downloaded"
    try:
        await WorkflowEnvironment.start_local(download_dest_dir=str(scratch), dev_server_extra_args=["--help"])
    except RuntimeError as error:
        failure = str(error)
    _keep_download(scratch, binary, failure)


def _keep_download(scratch: Path, binary: Path, failure: str) -> None:
    for download in scratch.glob("temporal*"):
        if download.suffix != ".downloading":
            binary.parent.mkdir(parents=True)
            download.rename(binary)
            return
    raise RuntimeError(failure)


ROUTES = {"conda-forge": from_conda_forge, "temporal.io": from_temporal}


def main(route: str, scratch: str, binary: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.alarm(DEADLINE_SECONDS)  # here and not in the parent, which may have been killed
    status = 0
    try:
        asyncio.run(ROUTES[route](Path(scratch), Path(binary)))
    except Exception as error:
        status = 1
        with contextlib.suppress(BrokenPipeError):
            print(" ".join(str(error).split()), file=sys.stderr, flush=True)
    os._exit(status)


if __name__ == "__main__":
    main(*sys.argv[1:])
