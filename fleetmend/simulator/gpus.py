"""A guest's GPUs and network ports, and what goes wrong with them."""

import json
import secrets
import shlex
import sys
import uuid
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal, get_args

from fleetmend.simulator import gpu_programs
from fleetmend.simulator.gpu_programs import State

Cure = Literal["gpu_reset", "reboot", "power_cycle", "repair", "nothing"]
GpuTrouble = Literal[
    "ecc", "remap_pending", "remap_failed", "sram_threshold", "reset_required", "reboot_required", "gpu_missing",
    "smi_hangs", "driver_error", "fabric", "slowdown", "link_down", "fails_dcgm", "skips_dcgm", "slow_nvlink",
]  # fmt: skip


class Gpus:
    def __init__(self, directory: Path, count: int) -> None:
        self.programs = directory / "bin"
        self._path = directory / "gpus.json"
        self.programs.mkdir(parents=True, exist_ok=True)
        state: State = {"gpus": _new(count), "faults": [], "resets": [], "commands": [], "log": []}
        state |= {"services": dict.fromkeys(gpu_programs.HOLDERS, True), "in_use": False, "gate": None}
        state |= {"reset_times": [], "cured_at": None}
        self._path.write_text(json.dumps(state))
        run = shlex.join([sys.executable, "-I", "-S", gpu_programs.__file__, str(self._path)])
        for name in gpu_programs.PROGRAMS:
            (self.programs / name).write_text(f'#!/bin/sh\nexec {run} {name} "$@"\n')
            (self.programs / name).chmod(0o755)

    def fail(self, kind: GpuTrouble, gpu: int = 0, *, cured_by: Cure = "repair", xid: int | None = None) -> None:
        """With an `xid`, the kernel logs that too, and again in each boot for as long as the fault lasts."""
        if kind not in get_args(GpuTrouble) or cured_by not in get_args(Cure) or not 0 <= gpu < len(self.uuids):
            raise ValueError(f"There is no fault {kind} of GPU {gpu} that is cured by {cured_by}.")
        with self._changing() as state:
            state["faults"].append({"kind": kind, "gpu": gpu, "cured_by": cured_by, "xid": xid})
        if xid is not None:
            self.log_xid(xid, gpu)

    def log_xid(self, xid: int, gpu: int = 0) -> None:
        with self._changing() as state:
            gpu_programs.log_xid(state, xid, gpu)

    def keep_in_use(self) -> None:
        """By a process that no service stops, until the next boot. A GPU reset is then refused."""
        with self._changing() as state:
            state["in_use"] = True

    def hold_resets_while(self, exists: Path) -> None:
        """A GPU reset takes effect, and then does not return for as long as this file is there."""
        with self._changing() as state:
            state["gate"] = str(exists)

    @property
    def uuids(self) -> list[str]:
        return [gpu["uuid"] for gpu in self._read("gpus")]

    @property
    def resets(self) -> list[list[int]]:
        """The GPUs of each one that was asked for."""
        return list(self._read("resets"))

    @property
    def reset_times(self) -> list[float]:
        return list(self._read("reset_times"))

    @property
    def cured_at(self) -> float | None:
        """When it was last rid of all its faults."""
        at: float | None = self._read("cured_at")
        return at

    @property
    def services(self) -> dict[str, bool]:
        """Whether each runs."""
        return dict(self._read("services"))

    @property
    def commands(self) -> list[str]:
        return list(self._read("commands"))

    def boot(self) -> None:
        with self._changing() as state:
            gpu_programs.cure(state, "reboot")
            state |= {"log": [], "in_use": False, "services": dict.fromkeys(state["services"], True)}
            for fault in state["faults"]:
                if fault["xid"] is not None:
                    gpu_programs.log_xid(state, fault["xid"], fault["gpu"])

    def lose_power(self) -> None:
        with self._changing() as state:
            gpu_programs.cure(state, "power_cycle")

    def repair(self, *, new_host: bool) -> None:
        with self._changing() as state:
            gpu_programs.cure(state, "repair")
            state["log"] = []
            state["gpus"] = _new(len(state["gpus"])) if new_host else state["gpus"]

    def write_ports(self, kernel: Path) -> None:
        """One for each GPU."""
        down = {fault["gpu"] for fault in self._read("faults") if fault["kind"] == "link_down"}
        for number in range(len(self.uuids)):
            port = kernel / f"sys/class/infiniband/mlx5_{number}/ports/1"
            (port / "counters").mkdir(parents=True, exist_ok=True)
            state, physical = ("1: DOWN", "2: Polling") if number in down else ("4: ACTIVE", "5: LinkUp")
            files = {"state": state, "phys_state": physical, "link_layer": "Ethernet", "rate": "400 Gb/sec (4X NDR)"}
            for name, text in (files | {"counters/link_downed": str(int(number in down))}).items():
                if not (port / name).exists() or (port / name).read_text() != f"{text}\n":
                    (port / name).write_text(f"{text}\n")

    def _changing(self) -> AbstractContextManager[State]:
        return gpu_programs.changing(str(self._path))

    def _read(self, key: str) -> Any:
        return json.loads(self._path.read_bytes())[key]


def _new(count: int) -> list[State]:
    return [
        {"uuid": f"GPU-{uuid.uuid4()}", "serial": f"165{secrets.randbelow(10**10):010}", "persistent": True}
        for _ in range(count)
    ]
