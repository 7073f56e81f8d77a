import csv

import pytest

pytestmark = pytest.mark.slow


def test_machine_has_a_history_and_its_name_shows_its_latest_run(shell, fleet):
    fleet.add_vm("gpu-7", local_ssds=0, gpus=8)
    shell.configure(fleet, deadlines={"guest": "2d"})
    run_id = shell.run("run", "reboot-node", "gpu-7", "--json").json["run_id"]

    status, text, table = (
        shell.run(*words.split()) for words in ("status gpu-7 --json", "history gpu-7", "history --since 1d --csv")
    )

    (row,) = csv.DictReader(table.out.splitlines())
    assert (status.json["run_id"], row["actions"], len(row["gpu_serials"].split("; "))) == (run_id, "reset", 8)
    assert "gpu-7  reboot-node  done (rebooted)" in text.out
    audit = shell.run("audit", "--csv")
    assert [(row["action"], row["outcome"]) for row in csv.DictReader(audit.out.splitlines())] == [
        ("started", "done (rebooted)")
    ]
    assert shell.run("report").out.startswith("0 faults since ")
