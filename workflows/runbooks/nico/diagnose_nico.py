"""The runbook `diagnose-nico`: NICo's page "Instance and Fabric Issues", for one host or a whole site."""

from collections.abc import Sequence
from typing import Any, NoReturn

from temporalio import workflow
from temporalio.common import SearchAttributeKey

from fleetmend.activities.providers.nico.survey import SurveyActivities
from fleetmend.contracts.diagnoses import NOT_LATE, Diagnosis
from fleetmend.contracts.nico import Finding
from fleetmend.contracts.nico_requests import NicoDiagnosis, NicoRelease, is_machine_id
from fleetmend.contracts.notices import NoticeKind
from fleetmend.contracts.text import counted
from fleetmend.diagnosis.nico.release import FIXES
from fleetmend.diagnosis.nico.repairs import how_to_repair
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.kit import Outcome, Plan, Refused, Result, Runbook, call
from fleetmend.workflows.runbooks.nico.site import find_host, require_one_site, tell_owner

MOST_NOTICES = 20
_SCHEDULED_BY = SearchAttributeKey.for_keyword("TemporalScheduledById")


@workflow.defn(name=NicoDiagnosis.runbook)
class DiagnoseNico(Runbook[NicoDiagnosis, Plan]):
    request_model = NicoDiagnosis

    @workflow.run
    async def run(self, *raw: Any) -> Result:
        return await self.execute(raw)

    async def assess(self, request: NicoDiagnosis) -> Result:
        run = current_run()
        diagnosis = await (self._diagnose_host(request.target) if request.target else self._diagnose_site())
        findings, details = diagnosis.findings, run.display.details
        details |= {key: value for key, value in diagnosis if key not in ("reason", "summary") and value is not None}
        if request.target and findings:
            run.owner = details["owner"] = findings[0].owner
        # Whoever starts a run reads its result, but nobody is watching one that an alert or a schedule started.
        scheduled_by = workflow.info().typed_search_attributes.get(_SCHEDULED_BY)
        if (run.alerts.first is not None or scheduled_by) and diagnosis.reason != NOT_LATE:
            await self._tell_owners(findings)
        next_step = f"{findings[0].fix} See `{findings[0].command}`." if findings else ""
        if stuck := next((finding for finding in findings if finding.kind in FIXES and finding.machines), None):
            command = f"fleetmend run {NicoRelease.runbook} {stuck.machines[0]} --mode approve"
            next_step += f" For a release with {stuck.kind}, `{command}` offers the fix, once and under the guard."
        return self.result(Outcome.DIAGNOSED, diagnosis.reason, diagnosis.summary, next_step + how_to_repair(findings))

    async def carry_out(self, plan: Plan) -> NoReturn:
        raise AssertionError("A diagnosis makes no plan")

    async def _diagnose_site(self) -> Diagnosis:
        require_one_site()
        return await call(SurveyActivities.diagnose_nico_site, current_run().policy.pool, "Read and judge the site")

    async def _diagnose_host(self, target: str) -> Diagnosis:
        if placed := await find_host(target):
            return await call(
                SurveyActivities.diagnose_nico_host, (current_run().policy.pool, placed), "Read and judge the host"
            )
        if is_machine_id(target):
            raise Refused("machine_not_found", f"NICo knows no machine {target}.", "Check the id and the site.")
        raise Refused(
            "instance_gone",
            f"NICo knows no instance {target}. An instance's record goes halfway through its release.",
            "If it was released, run this again with its machine id. With no target, this finds every stuck host. "
            "An NVLink domain's id is for check-nvlink-partitions.",
        )

    async def _tell_owners(self, findings: Sequence[Finding]) -> None:
        gravest: dict[tuple[str, str], Finding] = {}
        for finding in findings:
            gravest.setdefault((finding.kind, finding.owner), finding)
        for finding in [*gravest.values()][:MOST_NOTICES]:
            where = finding.machines[0] if finding.count == 1 and finding.machines else counted(finding.count, "host")
            summary = (
                f"Pool {current_run().policy.pool} has {finding.kind}{f' on {where}' if finding.machines else ''}."
            )
            await tell_owner(NoticeKind.DIAGNOSED, finding, summary, finding.owner, str(workflow.now().date()))
