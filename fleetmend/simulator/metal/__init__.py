"""Machines on bare metal, each behind a BMC that speaks Redfish as one vendor's does."""

from fleetmend.simulator.metal.host import MetalHost
from fleetmend.simulator.metal.rack import Rack
from fleetmend.simulator.metal.vendors import VENDORS

__all__ = ["VENDORS", "MetalHost", "Rack"]
