"""The child process that downloads the Temporal CLI."""

from pathlib import Path

from fleetmend import conda

PACKAGE = "temporalio-cli>=1.7,<2"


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


ROUTES: dict[str, conda.Route] = {"conda-forge": conda.from_conda_forge([PACKAGE]), "temporal.io": from_temporal}

if __name__ == "__main__":
    conda.download_and_exit(ROUTES)
