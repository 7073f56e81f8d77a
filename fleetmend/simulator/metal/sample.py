"""A rack with one host of each vendor, and a few troubles."""

from fleetmend.simulator.metal.rack import Rack
from fleetmend.simulator.metal.vendors import VENDORS


def populate(rack: Rack) -> dict[str, str]:
    """Returns the troubles, by host."""
    for vendor in VENDORS:
        rack.add_host(f"{vendor}-1", vendor)
    rack.hosts["dell-1"].gpus.fail("gpu_missing", 3, cured_by="reboot", xid=79)
    rack.hosts["dgx-h100-1"].gpus.fail("gpu_missing", 5, cured_by="power_cycle", xid=79)
    rack.hosts["supermicro-1"].gpus.fail("gpu_missing", 0, cured_by="repair", xid=79)
    rack.hosts["supermicro-1"].log("A fatal bus error was detected on the device in slot 1.")
    rack.hosts["hpe-1"].hang()
    return {
        "dell-1": "has lost a GPU until a restart",
        "dgx-h100-1": "has lost one until a power cycle",
        "supermicro-1": "has lost one for good",
        "hpe-1": "hangs: give --symptom no_answer",
    }
