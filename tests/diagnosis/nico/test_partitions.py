from datetime import timedelta

import pytest

from fleetmend.contracts.nico import Host, LiveGpu, LivePartition
from fleetmend.contracts.nvlink import Condition, DomainReading, DomainState, Gpu, Partition, SurveyOrder, UnknownHealth
from fleetmend.diagnosis.nico.partitions import ADAPTIVE, FULL, USER_ACTION, join_partitions, judge
from fleetmend.diagnosis.nico.partitions_findings import findings_of
from fleetmend.diagnosis.nico.partitions_survey import survey_of
from fleetmend.diagnosis.nico.partitions_watch import advance, next_move

HEALTH = {"H": "HEALTHY", "D": "DEGRADED", "U": "UNHEALTHY", "?": "UNKNOWN"}


@pytest.mark.parametrize(
    ("mode", "health", "kind", "operational", "on_the_page"),
    [
        (FULL, "HEALTHY", "partition_healthy", True, True),
        (FULL, "DEGRADED", "gpus_parked", True, True),
        (FULL, "UNHEALTHY", "partition_unhealthy", False, True),
        (ADAPTIVE, "HEALTHY", "partition_healthy", True, True),
        (ADAPTIVE, "BANDWIDTH", "bandwidth_degraded", True, True),
        (ADAPTIVE, "DEGRADED_BANDWIDTH", "bandwidth_degraded", True, True),
        (ADAPTIVE, "UNHEALTHY", "partition_unhealthy", False, True),
        (USER_ACTION, "HEALTHY", "partition_healthy", True, True),
        (USER_ACTION, "DEGRADED_BANDWIDTH", "user_action_required", True, True),
        (USER_ACTION, "BANDWIDTH", "user_action_required", True, True),
        (USER_ACTION, "UNHEALTHY", "partition_unhealthy", False, True),
        (FULL, "DEGRADED_BANDWIDTH", "bandwidth_degraded", True, False),
        (ADAPTIVE, "DEGRADED", "gpus_parked", True, False),
        (USER_ACTION, "DEGRADED", "gpus_parked", True, False),
    ],
)
def test_each_pair_of_mode_and_health_is_judged(mode, health, kind, operational, on_the_page):
    verdict = judge(mode, health)

    assert (verdict.kind, verdict.operational) == (f"nvlink_{kind}", operational)
    assert ("does not list" not in verdict.meaning) == on_the_page


@pytest.mark.parametrize("mode", [None, "9"])
def test_health_keeps_its_meaning_where_the_mode_is_absent_or_new(mode):
    states = ("HEALTHY", "DEGRADED", "BANDWIDTH", "DEGRADED_BANDWIDTH", "UNHEALTHY")

    assert [judge(mode, health).condition for health in states] == ["healthy", *["degraded"] * 3, "unhealthy"]


@pytest.mark.parametrize("mode", [None, FULL, ADAPTIVE, USER_ACTION])
@pytest.mark.parametrize("health", ["UNKNOWN", "NEW", "17"])
def test_unknown_health_is_neither_healthy_nor_faulty(mode, health):
    assert (judge(mode, health).condition, judge(mode, health).operational) == (Condition.UNKNOWN, None)


def test_parked_gpus_get_their_hosts_and_a_partition_that_only_gpus_name_is_unknown():
    hosts = [Host(id=name, state="Ready", state_version="", gpu_guids=(guid,)) for name, guid in ("a1", "b2")]
    gpus = [LiveGpu(guid=g, health="NO_NVLINK", partition=n) for g, n in (("1", 7), ("2", 8), ("3", None))]

    listed, hidden = join_partitions("d", hosts, [LivePartition(number=7, health="DEGRADED", gpu_guids=("3",))], gpus)

    assert [(gpu.guid, gpu.host) for gpu in listed.parked] == [("1", "a"), ("3", None)]
    assert (hidden.number, hidden.health, hidden.operational, hidden.hosts) == (8, "NOT_LISTED", None, ("b",))


def partition(health, number=7, hosts=("a",), domain="d", **more):
    operational = judge(None, health).operational
    return Partition(
        domain=domain, number=number, mode=None, health=health, operational=operational, hosts=hosts, **more
    )


def after(messages, *, held=False, sound=()):
    """A message for each reading: x is unreadable, - has no partition, and a space is an hour with no reading."""
    watch, now, holds = DomainState(needed=3, interval=timedelta(minutes=1)), 0, {"a": 7} if held else {}
    for message in messages:
        now += 3600 if message == " " else 60
        if message == "x":
            reading = DomainReading(domain="d", blind=UnknownHealth(reason="nmx_unreachable", summary=""))
        elif message != " ":
            partitions = () if message == "-" else (partition(HEALTH[message]),)
            reading = DomainReading(domain="d", partitions=partitions, free=("a",), held=holds, sound=sound)
        else:
            continue
        watch = advance(watch, reading, now)
    return next_move(watch, reading)


@pytest.mark.parametrize(
    ("messages", "holds"),
    [
        ("UUU", True),
        ("HDUUU", True),
        ("UU", False),
        ("UUHUU", False),
        ("UUxUU", False),
        ("UU?U", False),
        ("UU U", False),
    ],
)
def test_fault_is_believed_only_after_an_unbroken_row(messages, holds):
    assert bool(after(messages).hold) == holds
    assert (after(messages).tell is Condition.UNHEALTHY) == holds


@pytest.mark.parametrize(
    ("messages", "lifts"),
    [
        *((messages, True) for messages in ("HHH", "UUUDDD", "UUUHDH")),
        *((messages, False) for messages in ("HH", "UUUHHUHH", "UUUHHxHH", "UUU???", "UUUxxx", "UUUHH H", "UDUDUD")),
    ],
)
def test_hold_is_lifted_only_after_an_unbroken_row_of_operational_readings(messages, lifts):
    assert bool(after(messages, held=True).lift) == lifts


def test_host_of_a_deleted_partition_is_let_go_only_if_its_gpus_are_healthy():
    assert not after("UUU---", held=True).lift
    assert not after("UUU--", held=True, sound=("a",)).lift
    assert after("UUU---", held=True, sound=("a",)).lift


@pytest.mark.parametrize(
    ("messages", "done"),
    [
        ("H", True),
        ("?", False),
        ("???", True),
        ("xxx", True),
        ("UHH", False),
        ("UHHH", True),
        ("Uxxx", False),
        ("DDD", False),
    ],
)
def test_watch_ends_when_nothing_is_left_to_find_out(messages, done):
    assert after(messages).done == done


def test_partition_that_swings_between_two_faults_is_at_least_degraded():
    assert (after("DUD").tell, after("DUD").hold) == (Condition.DEGRADED, {})


def test_gpu_with_links_down_in_a_healthy_partition_is_reported():
    ailing = (Gpu(guid="1", host="a", health="DEGRADED"),)

    (finding,) = findings_of([DomainReading(domain="d", partitions=(partition("HEALTHY"),), ailing=ailing)])

    assert (finding.kind, finding.owner, finding.machines) == ("nvlink_gpus_ailing", "nmx", ("a",))


def test_survey_of_5000_hosts_with_everything_wrong_stays_small():
    hosts = {f"{d:036}": tuple(f"{d:050}{h:09}" for h in range(18)) for d in range(278)}

    def reading(domain):
        parked = {
            host: tuple(Gpu(guid="1" * 20, host=host, health="NO_NVLINK") for _ in range(4)) for host in hosts[domain]
        }
        partitions = [partition("UNHEALTHY", n, (host,), domain, parked=parked[host]) for n, host in enumerate(parked)]
        return DomainReading(domain=domain, partitions=partitions, free=hosts[domain], held={})

    survey = survey_of(SurveyOrder(pool="p"), [*map(reading, hosts)], hosts, strays=[])

    assert (survey.total, survey.total_troubled, [f.count for f in survey.findings]) == (5004, 278, [5004])
    assert len(survey.model_dump_json()) < 512_000
