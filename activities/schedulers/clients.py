"""Each pool's scheduler, made on first use."""

from fleetmend.activities.errors import Permanent
from fleetmend.activities.lookouts import Lookout, PollingLookout
from fleetmend.activities.policy import settings_of
from fleetmend.activities.schedulers.kubernetes.client import KubeApi
from fleetmend.activities.schedulers.kubernetes.lookout import NodeLookout
from fleetmend.activities.schedulers.kubernetes.scheduler import KubernetesScheduler
from fleetmend.activities.schedulers.protocol import ReportsHosts, Scheduler
from fleetmend.activities.schedulers.slurm.scheduler import SlurmScheduler
from fleetmend.activities.schedulers.waiters import Waiters
from fleetmend.config.kubernetes import KubernetesSettings
from fleetmend.config.policy import waits_of
from fleetmend.config.settings import Config
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.nodes import Claim
from fleetmend.contracts.policy import EmptyDirs


class Schedulers:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._timeout = config.deadlines.request.total_seconds()
        self._apis: dict[str, KubeApi] = {}
        self._kubernetes: dict[str, KubernetesScheduler] = {}
        self._lookouts: dict[str, Lookout[Claim]] = {}
        self._waiters: dict[str, Waiters] = {}

    def __getitem__(self, pool: str) -> Scheduler:
        return self.slurm(pool) or self.cluster(pool)

    def slurm(self, pool: str) -> SlurmScheduler | None:
        slurm = settings_of(self._config, pool).slurm
        return SlurmScheduler(slurm, self._timeout) if slurm else None

    def may_act(self, pool: str) -> bool:
        return self._config.mode.lowered_to(settings_of(self._config, pool).mode) is not Mode.OBSERVE

    def is_ascend(self, pool: str) -> bool:
        return settings_of(self._config, pool).ascend is not None

    def reporter(self, pool: str) -> ReportsHosts:
        return self.cluster(pool)

    def lookout(self, pool: str) -> Lookout[Claim]:
        """Rings once a node is no longer a run's."""
        if pool not in self._lookouts:
            every, slurm = 3 * waits_of(self._config).first_look.total_seconds(), self.slurm(pool)
            self._lookouts[pool] = (
                PollingLookout(slurm.are_lost, every=lambda _: every / 2, pause=every)
                if slurm
                else NodeLookout(self.cluster(pool))
            )
        return self._lookouts[pool]

    def waiters(self, pool: str) -> Waiters | None:
        """None where no work is steered away: with no scheduler, and in mode observe."""
        config, settings = self._config, settings_of(self._config, pool)
        if pool not in self._waiters and (settings.kubernetes or settings.slurm) and self.may_act(pool):
            self._waiters[pool] = Waiters(self[pool].stop_steering, max(30 / config.speedup, 1))
        return self._waiters.get(pool)

    def kube_api(self, pool: str) -> KubeApi:
        if pool not in self._apis:
            self._apis[pool] = KubeApi(self.kube_settings(pool), self._timeout)
        return self._apis[pool]

    def kube_settings(self, pool: str) -> KubernetesSettings:
        if (settings := settings_of(self._config, pool).kubernetes) is None:
            fix = "Keep a pool's scheduler in the config until its runs have ended."
            raise Permanent("scheduler_removed", f"Pool {pool} has no scheduler in this worker's config.", fix=fix)
        return settings

    async def close(self) -> None:
        for lookout in self._lookouts.values():
            await lookout.close()
        for waiters in self._waiters.values():
            await waiters.close()
        for api in self._apis.values():
            await api.close()

    def cluster(self, pool: str) -> KubernetesScheduler:
        if pool not in self._kubernetes:
            api, saves = self.kube_api(pool), settings_of(self._config, pool).drain.empty_dirs is EmptyDirs.SAVE
            self._kubernetes[pool] = KubernetesScheduler(api, self.kube_settings(pool), saves_empty_dirs=saves)
        return self._kubernetes[pool]
