"""Google's Compute library, without the hundred services that we never call.

Its package imports them all, which adds a second and 40 MB to every command that reads a VM.
"""

import importlib
import importlib.util
import sys
import threading
from typing import Any, Literal, get_args

ServiceName = Literal["instances", "zone_operations", "reservations", "reservation_sub_blocks"]
SERVICES: tuple[ServiceName, ...] = get_args(ServiceName)
_PACKAGE = "google.cloud.compute_v1"
_loading = threading.RLock()


def service(name: ServiceName) -> Any:
    """The module of one service, such as `instances`."""
    with _loading:
        if _PACKAGE not in sys.modules:
            _open_package()
        return importlib.import_module(f"{_PACKAGE}.services.{name}")


def _open_package() -> None:
    """Puts off the package's own code until someone, such as a site's runbook, wants a name from it."""
    spec = importlib.util.find_spec(_PACKAGE)
    assert spec is not None
    package = importlib.util.module_from_spec(spec)
    has_run = False

    def run_and_get(name: str) -> Any:
        nonlocal has_run
        assert spec.loader is not None
        with _loading:
            if not has_run:
                has_run = True
                spec.loader.exec_module(package)
        if name not in vars(package):
            raise AttributeError(f"module {_PACKAGE!r} has no attribute {name!r}")
        return vars(package)[name]

    vars(package)["__getattr__"] = run_and_get
    sys.modules[_PACKAGE] = vars(sys.modules["google.cloud"])["compute_v1"] = package
    importlib.import_module(f"{_PACKAGE}.gapic_version")  # the one name that the services want from it
