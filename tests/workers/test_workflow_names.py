from temporalio import workflow

from fleetmend.workers.workflow_names import workflow_name


@workflow.defn(name="reseat-cable")
class Reseat:
    label = "not its name"

    @workflow.signal
    async def nudge(self) -> None: ...

    @workflow.run
    async def begin(self) -> None: ...


class OnlyInherits(Reseat):
    pass


class NeverDefined:
    @workflow.run
    async def run(self) -> None: ...


def test_class_has_a_name_only_by_a_definition_of_its_own():
    assert [workflow_name(each) for each in (Reseat, OnlyInherits, NeverDefined)] == ["reseat-cable", None, None]
