from datetime import UTC, datetime

import pytest

from fleetmend.contracts.diagnoses import Allocation, IbPartition
from fleetmend.contracts.nico import HealthAlert, Host
from fleetmend.diagnosis.nico.facts import CloseUp, Facts
from fleetmend.diagnosis.nico.grouping import MOST_VARIANTS
from fleetmend.diagnosis.nico.survey import diagnose_host, diagnose_site

NOW = datetime(2026, 6, 1, tzinfo=UTC)
LETTERS = str.maketrans("0123456789", "abcdefghij")
LONG = "\N{FIRE}" * 1000


def word(number):
    return str(number).translate(LETTERS)


def troubled_host(number, alerts=1):
    return Host(
        id=f"fm100h{number}",
        state=[f"Novel{word(number)}", f"Failed/{word(number)}", "Assigned/WaitingForNetworkReconfig"][number % 3],
        state_version="V1",
        above_sla=True,
        wait_reason=word(number) + LONG,
        alerts=[HealthAlert(id=f"{word(number)}-{n}", message=LONG) for n in range(alerts)],
        instance_type=word(number),
        gpus=4,
    )


@pytest.mark.slow
def test_a_site_whose_every_host_has_another_trouble_makes_a_small_payload_that_counts_them_all():
    facts = Facts(
        NOW,
        [troubled_host(number) for number in range(5000)],
        ib_partitions=[IbPartition(id=str(n), state="FAILED", reason=LONG) for n in range(500)],
        allocations=[Allocation(id=str(n), tenant=word(n), instance_type=word(n), hosts=1) for n in range(5000)],
    )

    diagnosis = diagnose_site(facts)

    assert len(diagnosis.model_dump_json().encode()) < 200_000
    alerts = [finding for finding in diagnosis.findings if finding.kind == "unknown_alert"]
    assert (len(alerts), sum(finding.count for finding in alerts)) == (MOST_VARIANTS + 1, 5000)
    assert diagnosis.site.stuck == sum(diagnosis.capacity.unusable.values()) + 5000 // 3 == 5000


def test_a_host_with_thousands_of_alerts_makes_a_small_payload():
    diagnosis = diagnose_host(Facts(NOW, [troubled_host(0, alerts=2000)]), CloseUp())

    assert len(diagnosis.model_dump_json().encode()) < 300_000
