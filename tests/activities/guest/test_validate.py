import asyncio

from fleetmend.activities.errors import Transient
from fleetmend.contracts.backups import CheckResult, Progress
from tests.activities.guest.machine import Machine, fails, finished, is_running, until


async def validate(vm: Machine, command: str, check_id: str = "1", timeout: float = 30) -> CheckResult:
    return await finished(lambda: vm.guest().validate(f"PATH=/usr/bin:/bin; {command}", check_id, timeout))


async def test_check_runs_once_for_each_id_despite_lost_replies_and_overlapping_calls(vm: Machine) -> None:
    command = f"echo run >> {vm.root}/runs; wc -l < {vm.root}/runs"
    vm.lose_results = 1
    await fails(validate(vm, command), "guest_unreachable", Transient)

    results = await asyncio.gather(validate(vm, command), validate(vm, command))

    assert set(results) == {CheckResult(passed=True, summary="exit status 0: 1")}
    assert (await validate(vm, command, "2")).summary == "exit status 0: 2"


async def test_failed_check_gives_its_status_and_last_words(vm: Machine) -> None:
    result = await validate(vm, r"seq 100000; printf '%0900d\n' 1 2 3; printf 'GPU 3: \377 Fail\n' >&2; exit 226")

    assert not result.passed
    assert result.summary.startswith("exit status 226: ")
    assert result.summary.endswith("GPU 3: \ufffd Fail")
    assert len(result.summary) <= 500


async def test_check_that_overruns_fails_and_is_killed_with_its_children(vm: Machine) -> None:
    note = f"echo $! >> {vm.root}/pids"
    command = f"setsid sleep 60 & {note}; (timeout 60 sleep 60 & {note}); echo waiting; wait"

    result = await validate(vm, command, timeout=1)

    assert result == CheckResult(passed=False, summary="timed out after 1 s: waiting")
    first, second = map(int, (vm.root / "pids").read_text().split())
    await until(lambda: not is_running(first) and not is_running(second))


async def test_interrupted_check_fails_and_is_not_run_again(vm: Machine) -> None:
    command = "while echo waiting; do /bin/sleep 0.1; done"
    assert isinstance(await vm.guest().validate(command, "1", 30), Progress)
    await until(vm.job_ids)
    await vm.kill_jobs()

    result = await finished(lambda: vm.guest().validate(command, "1", 30))

    assert not result.passed
    assert "interrupted" in result.summary
