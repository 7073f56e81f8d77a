"""Finds the control plane's programs. Run as a script, it is the child that downloads them."""

import shutil
from collections.abc import Callable

from fleetmend import conda
from fleetmend.simulator.cluster.api import ClusterError

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager")
ROUTES = {"conda-forge": conda.from_conda_forge(["kubernetes-server=1.34", "etcd"])}


def find_programs(say: Callable[[str], None]) -> dict[str, str]:
    """All from PATH or all from the cache, so that their versions fit together."""
    on_path = {name: found for name in PROGRAMS if (found := shutil.which(name))}
    if len(on_path) == len(PROGRAMS):
        return on_path
    cache = conda.user_cache()
    programs = cache / "kubernetes" / "bin"
    advice = f"put {', '.join(PROGRAMS)} on PATH"
    try:
        conda.fetch_once("the Kubernetes control plane", programs / "kube-apiserver", __file__, ROUTES, say)
    except OSError as error:
        raise ClusterError(
            f"Cannot keep the Kubernetes control plane in {cache}: {error.strerror}. "
            f"Set XDG_CACHE_HOME to a writable directory, or {advice}."
        ) from error
    except conda.FetchInterrupted:
        raise ClusterError("Fetching the Kubernetes control plane was interrupted. Run the command again.") from None
    except conda.FetchFailed as failures:
        raise ClusterError(
            f"There is no Kubernetes control plane on this machine, and none could be fetched.\n{failures}\n"
            f"Next: {advice}."
        ) from None
    return {name: str(programs / name) for name in PROGRAMS}


if __name__ == "__main__":
    conda.download_and_exit(ROUTES)
