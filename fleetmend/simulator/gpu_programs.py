"""nvidia-smi and the other programs of a guest that has simulated GPUs. The guest runs this file by itself.

Their output has the shape of real captures. We have none of a faulty GPU's XML, of a DCGM hardware failure or of a
reset, so those are edits of healthy ones.
"""

import fcntl
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

State = dict[str, Any]

CURES = ("gpu_reset", "reboot", "power_cycle", "repair", "nothing")
"""Each cures all that those before it do."""
HOLDERS = ("nvidia-dcgm", "nvidia-persistenced")
_DCGM_TESTS = {"software": 1, "memory": 2, "pcie": 2, "diagnostic": 3, "targeted_stress": 3, "memtest": 4}


@contextmanager
def changing(path: str) -> Iterator[State]:
    with open(f"{path}.lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with open(path) as file:
            state = json.load(file)
        yield state
        # Whole or not at all, since a guest's processes are killed when it stops.
        with open(f"{path}.new", "w") as file:
            json.dump(state, file)
        os.replace(f"{path}.new", path)


def cure(state: State, by: str, gpus: list[int] | None = None) -> None:
    left = [
        fault
        for fault in state["faults"]
        if CURES.index(fault["cured_by"]) > CURES.index(by) or (gpus is not None and fault["gpu"] not in gpus)
    ]
    if state["faults"] and not left:
        state["cured_at"] = time.time()
    state["faults"] = left


def bus_of(gpu: int) -> str:
    return f"0000:{4 + 16 * gpu:02x}:00"


def log_xid(state: State, xid: int, gpu: int) -> None:
    state["log"].append(
        f"[{100 + len(state['log']):12.6f}] NVRM: Xid (PCI:{bus_of(gpu)}): {xid}, pid=4711, name=python"
    )


def _kinds(state: State, gpu: int | None = None) -> set[str]:
    return {fault["kind"] for fault in state["faults"] if gpu in (None, fault["gpu"])}


def _xml(**fields: object) -> str:
    return "".join(
        f"<{tag}>{_xml(**value) if isinstance(value, dict) else value}</{tag}>\n" for tag, value in fields.items()
    )


def _gpu(state: State, index: int) -> str:
    gpu, kinds, bus = state["gpus"][index], _kinds(state, index), f"0000{bus_of(index).upper()}.0"

    def yes(kind: str, word: str = "Yes", otherwise: object = "No") -> object:
        return word if kind in kinds else otherwise

    needs_reset = kinds & {"ecc", "remap_pending", "reset_required"}
    fields = _xml(
        product_name="NVIDIA H100 80GB HBM3",
        product_architecture="Hopper",
        persistence_mode="Enabled" if gpu["persistent"] else "Disabled",
        serial=gpu["serial"],
        uuid=gpu["uuid"],
        gpu_virtualization_mode={"virtualization_mode": "Pass-Through"},
        gpu_recovery_action=yes("reboot_required", "Reboot", "Reset" if needs_reset else "None"),
        pci={"pci_bus_id": bus},
        clocks_event_reasons={
            "clocks_event_reason_gpu_idle": "Active",
            "clocks_event_reason_hw_thermal_slowdown": "Not Active",
            "clocks_event_reason_hw_power_brake_slowdown": yes("slowdown", "Active", "Not Active"),
        },
        ecc_errors={
            "volatile": {
                "sram_uncorrectable_parity": 0,
                "dram_correctable": 3,
                "dram_uncorrectable": yes("ecc", "2", 0),
            },
            "aggregate": {"dram_uncorrectable": 2, "sram_threshold_exceeded": yes("sram_threshold")},
        },
        remapped_rows={"remapped_row_pending": yes("remap_pending"), "remapped_row_failure": yes("remap_failed")},
        fabric={"state": yes("fabric", "In Progress", "Completed"), "status": yes("fabric", "N/A", "Success")},
    )
    return f'<gpu id="{bus}">\n{fields}</gpu>\n'


def _nvidia_smi(state: State, words: list[str]) -> tuple[int | None, str]:
    named = words[words.index("-i") + 1].split(",") if "-i" in words else None
    chosen = [index for index, gpu in enumerate(state["gpus"]) if named is None or gpu["uuid"] in named]
    if "smi_hangs" in _kinds(state):
        return None, ""
    if "driver_error" in _kinds(state):
        return 9, "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."
    if not chosen:
        return 6, "No devices were found"
    if "-pm" in words:
        for index in chosen:
            state["gpus"][index]["persistent"] = words[words.index("-pm") + 1] == "1"
        return 0, "All done."
    if "--gpu-reset" in words:
        state["resets"].append(chosen)
        state["reset_times"].append(time.time())
        if any(state["services"].get(name) for name in HOLDERS) or state["in_use"]:
            return 255, f"The following GPUs could not be reset:\n  GPU {bus_of(chosen[0])}: In use by another client"
        cure(state, "gpu_reset", chosen)
        return 0, "All done."
    shown = [_gpu(state, index) for index in chosen if "gpu_missing" not in _kinds(state, index)]
    head = _xml(driver_version="570.124.06", attached_gpus=len(shown))
    doctype = '<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">'
    return 0, f'<?xml version="1.0" ?>\n{doctype}\n<nvidia_smi_log>\n{head}{"".join(shown)}</nvidia_smi_log>'


def _dcgmi(state: State, words: list[str]) -> tuple[int, str]:
    def result(test: str, index: int) -> State:
        warning = None
        if test == "memory" and "fails_dcgm" in _kinds(state, index):
            warning = {"error_id": 46, "error_severity": 2, "warning": f"A memory mismatch was detected on GPU {index}"}
        if test == "software" and not state["gpus"][index]["persistent"]:
            warning = {"error_id": 29, "error_severity": 5, "warning": f"Persistence mode for GPU {index} is disabled."}
        skipped = test != "software" and "skips_dcgm" in _kinds(state)
        status = "Skip" if skipped else "Fail" if warning else "Pass"
        return {"entity_group": "GPU", "entity_id": index, "status": status} | (
            {"warnings": [warning]} if warning else {}
        )

    level, indexes = int(words[words.index("-r") + 1]), range(len(state["gpus"]))
    tests = [
        {"name": t, "results": [result(t, i) for i in indexes]} for t, first in _DCGM_TESTS.items() if level >= first
    ]
    text = json.dumps({"DCGM Diagnostic": {"test_categories": [{"category": "All", "tests": tests}]}}, indent=1)
    return 226 if '"Fail"' in text else 0, text


def _systemctl(state: State, words: list[str]) -> tuple[int, str]:
    verb, name = words
    if verb == "is-active":
        return (0, "active") if state["services"].get(name) else (3, "inactive")
    if name not in state["services"]:
        return 5, f"Failed to {verb} {name}.service: Unit {name}.service not found."
    state["services"][name] = verb == "start"
    return 0, ""


def _bug_report(state: State, words: list[str]) -> tuple[int | None, str]:
    import gzip

    if "smi_hangs" in _kinds(state) and "--safe-mode" not in words:
        return None, ""
    with gzip.open("nvidia-bug-report.log.gz", "wt") as report:
        report.write("\n".join(state["log"]))
    return 0, "Running nvidia-bug-report.sh... complete."


def _all_reduce(state: State, words: list[str]) -> tuple[int, str]:
    bandwidth = 61.5 if "slow_nvlink" in _kinds(state) else 468.2
    return 0, f"# Out of bounds values : 0 OK\n# Avg bus bandwidth    : {bandwidth}\n#"


PROGRAMS: dict[str, Callable[[State, list[str]], tuple[int | None, str]]] = {
    "nvidia-smi": _nvidia_smi,
    "nvidia-bug-report.sh": _bug_report,
    "dcgmi": _dcgmi,
    "all_reduce_perf": _all_reduce,
    "systemctl": _systemctl,
    "dmesg": lambda state, _: (0, "\n".join(["[    0.000000] Linux version 6.8.0", *state["log"]])),
}


def _main(path: str, program: str, *words: str) -> None:
    with changing(path) as state:
        state["commands"] = [*state["commands"][-199:], " ".join([program, *words])]
        status, output = PROGRAMS[program](state, list(words))
        gate = state["gate"] if "--gpu-reset" in words else None
    while status is None or (gate and os.path.exists(gate)):
        time.sleep(0.05)
    sys.stdout.write(f"{output}\n")
    sys.exit(status)


if __name__ == "__main__":
    _main(*sys.argv[1:])
