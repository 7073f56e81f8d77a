"""Reads `scontrol show config`: what the controller would do by itself to a node that we hold."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from fleetmend.activities.schedulers.slurm.client import SlurmClient, unreadable
from fleetmend.activities.schedulers.slurm.nodes import parse_hostnames


@dataclass(frozen=True)
class Site:
    settings: Mapping[str, str]

    def __getitem__(self, key: str) -> str:
        value = self.settings.get(key, "").strip()
        return "" if value == "(null)" else value

    @property
    def revives_down_nodes(self) -> bool:
        """Whether any node that is down, whoever set it so, takes jobs again as soon as it has booted."""
        return self["ReturnToService"] == "2"

    @property
    def powers_down_drained_nodes(self) -> bool:
        # Not by SuspendTime, which each partition can set.
        return bool(self["SuspendProgram"]) and "drain" not in self["SuspendExcStates"].lower()

    @property
    def can_spare(self) -> bool:
        """`SuspendExcNodes+=` came in 23.02, with SuspendExcStates. It is refused for a list with counts."""
        return "SuspendExcStates" in self.settings and ":" not in self["SuspendExcNodes"]

    @property
    def forgets_spared_nodes(self) -> bool:
        return "keeppowersavesettings" not in self["ReconfigFlags"].lower()

    @property
    def exposes_held_nodes(self) -> bool:
        """Whether an idle node that we hold can be powered down, at once or after a reconfigure."""
        return self.powers_down_drained_nodes and (self.forgets_spared_nodes or not self.can_spare)

    def power_saving_risk(self, node: str, *, has_jobs: bool) -> str:
        """For a node that is exposed."""
        when = " after any `scontrol reconfigure`" if self.can_spare else ""
        risk = f"Slurm's power saving can DELETE the VM of {node} and its Local SSD{when} while the node is idle."
        if has_jobs:
            risk += (
                " So if it has Local SSD, a repair that evicts only suspends its jobs, on all their nodes, until the"
                " backup is made, and any other run stops before it evicts."
            )
        return f"{risk} {self.power_saving_fix}"

    @property
    def power_saving_fix(self) -> str:
        if "SuspendExcStates" in self.settings:
            return "SuspendExcStates=DRAIN in slurm.conf keeps the VM."
        return "Listing the node under SuspendExcNodes in slurm.conf keeps the VM."


async def read_site(client: SlurmClient) -> Site:
    shown = (await client.run("scontrol", "show", "config")).require()
    settings = dict(re.findall(r"^(\w+) *= (.*)$", shown, re.MULTILINE))
    # It always has a value, and follows the others. Without them, a site would seem to have no power saving.
    if "SuspendTime" not in settings:
        raise unreadable("`scontrol show config` printed no SuspendTime")
    return Site(settings)


async def spared_nodes(client: SlurmClient, site: Site) -> frozenset[str]:
    """Those that SuspendExcNodes names for certain: of `gpu-[1-8]:2`, Slurm picks any two."""
    listed = re.sub(r"^.*:\d+,?", "", site["SuspendExcNodes"])
    if not listed:
        return frozenset()
    return parse_hostnames((await client.run("scontrol", "show", "hostnames", listed)).require())
