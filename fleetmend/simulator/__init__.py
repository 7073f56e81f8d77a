"""Fleets on loopback, a folder for each vendor. The names here are Compute Engine's."""

from fleetmend.simulator.gce.fleet import Fleet
from fleetmend.simulator.gce.job import Job
from fleetmend.simulator.gce.repair import Repair
from fleetmend.simulator.gce.traffic import Request
from fleetmend.simulator.gce.vm import Vm

__all__ = ["Fleet", "Job", "Repair", "Request", "Vm"]
