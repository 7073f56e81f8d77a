"""Everything that exists at a simulated site. Hold `lock` to touch any of it."""

from collections import Counter
from typing import Literal

from fleetmend.simulator.nico.conditions import Conditions
from fleetmend.simulator.nico.host import Dpu, Host, Instance
from fleetmend.simulator.nico.nvlink import Domain
from fleetmend.simulator.nico.records import Allocation

Layout = Literal["v0.8", "v0.9", "older", "newer"]


class World(Conditions):
    def __init__(self, speedup: float, layout: Layout) -> None:
        super().__init__(speedup)
        self.layout, self.newer = layout, layout == "newer"
        self.has_nmxc = layout in ("older", "newer")
        self.api_name = "nico"
        self.hosts: dict[str, Host] = {}
        self.dpus: dict[str, Dpu] = {}
        self.instances: dict[str, Instance] = {}
        self.domains: list[Domain] = []
        self.allocations: list[Allocation] = []
        self.ufm_changes: Counter[tuple[str, str]] = Counter()
        """By operation and status."""
        self.extra_metrics: list[tuple[str, dict[str, str], int]] = []
        self.padded = self.skips_validation = False
        self.tenants_are_privileged = True
        self.max_find_by_ids = 100
        self.clears_without_proof = True
        """If not, `IbCleanupPending` stays until the ports are seen to be clean, as NICo's manual has it."""

    def error_text(self, text: str) -> str:
        """Newer sites begin their errors in lower case."""
        return text[0].lower() + text[1:] if self.newer else text
