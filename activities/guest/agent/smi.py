"""What `nvidia-smi -q -x` says of each GPU, in the driver's own words. The worker judges them."""

from __future__ import annotations

import re
from xml.etree import ElementTree

_ROOT = "nvidia_smi_log"
_LONGEST_VALUE = 80
# Any user can name a process, with characters that XML does not allow.
_PROCESS = re.compile(r"^[ \t]*<process_name>.*</process_name>", re.MULTILINE)
# Each has the paths of all driver generations.
_FIELDS = {
    "uuid": ("uuid",),
    "serial": ("serial",),
    "name": ("product_name",),
    "architecture": ("product_architecture",),
    "persistence": ("persistence_mode",),
    "virtualization": ("gpu_virtualization_mode/virtualization_mode",),
    "recovery_action": ("gpu_recovery_action",),
    "reset_required": ("gpu_reset_status/reset_required",),
    "drain_and_reset": ("gpu_reset_status/drain_and_reset_recommended",),
    "remap_pending": ("remapped_rows/remapped_row_pending", "retired_pages/pending_retirement"),
    "remap_failed": ("remapped_rows/remapped_row_failure",),
    "sram_threshold": ("ecc_errors/aggregate/sram_threshold_exceeded",),
    "channel_repair": ("ecc_errors/channel_repair_pending",),
    "tpc_repair": ("ecc_errors/tpc_repair_pending",),
    "fabric_state": ("fabric/state",),
    "fabric_status": ("fabric/status",),
    "fabric_health": ("fabric/health/summary",),
    "thermal_slowdown": (
        "clocks_event_reasons/clocks_event_reason_hw_thermal_slowdown",
        "clocks_throttle_reasons/clocks_throttle_reason_hw_thermal_slowdown",
    ),
    "power_brake": (
        "clocks_event_reasons/clocks_event_reason_hw_power_brake_slowdown",
        "clocks_throttle_reasons/clocks_throttle_reason_hw_power_brake_slowdown",
    ),
}


def read_query(output: str) -> dict[str, object]:
    """Empty if the output has no whole document. Warnings may stand around one."""
    body, end, _ = _PROCESS.sub("", output).rpartition(f"</{_ROOT}>")
    try:
        log = ElementTree.fromstring(body[max(body.find(f"<{_ROOT}>"), 0) :] + end)
    except ElementTree.ParseError:
        return {}
    return {"driver": _text(log, "driver_version"), "gpus": [_gpu(each) for each in log.findall("gpu")]}


def _gpu(gpu: ElementTree.Element) -> dict[str, object]:
    fields: dict[str, object] = {"bus": _text(gpu, "pci/pci_bus_id") or gpu.get("id")}
    for name, paths in _FIELDS.items():
        fields[name] = next(filter(None, (_text(gpu, path) for path in paths)), None)
    # The aggregate counts are for the GPU's whole life, so only the volatile ones tell of now.
    counts = [each for each in gpu.findall("ecc_errors/volatile/*") if "uncorrectable" in each.tag]
    texts = [
        text for each in counts + gpu.findall("ecc_errors/volatile/double_bit/total") if (text := _text(each, "."))
    ]
    numbers = [int(text) for text in texts if text.isascii() and text.isdigit() and len(text) < 19]
    # A count that cannot be read is not zero.
    fields["uncorrectable"] = sum(numbers) if any(numbers) or 0 < len(numbers) == len(texts) else None
    return {name: value for name, value in fields.items() if value is not None}


def _text(element: ElementTree.Element, path: str) -> str | None:
    text = " ".join((element.findtext(path) or "").split())[:_LONGEST_VALUE]
    return None if text.strip("[]") in ("", "N/A") else text
