"""A proxy that sends a reply twice gives the copy to the next call."""

import pytest
import requests

from fleetmend.activities.errors import OutcomeUnknown, Transient
from fleetmend.activities.providers.gce import readings
from tests.activities.providers.gce.test_listings import connected


@pytest.mark.parametrize("copied", ["VM", "operation"])
async def test_reply_about_another_vm_answers_no_call(fleet, monkeypatch, copied):
    monkeypatch.setattr(readings, "_PAUSES", ())
    replies, send = [], requests.Session.send
    monkeypatch.setattr(requests.Session, "send", lambda *a, **k: replies.append(send(*a, **k)) or replies[-1])
    with connected(fleet) as compute:
        added = [fleet.add_vm(name, local_ssds=0) for name in ("gpu-1", "gpu-2")]
        ours, other = [await compute.get_vm(vm.project, vm.zone, vm.name) for vm in added]
        if copied == "operation":
            await compute.start(other, "3f0c7a52-6d0e-4a57-9b1c-0d6f5e8a2c41")
        monkeypatch.setattr(requests.Session, "send", lambda *_, **__: replies[-1])

        for kind, call in [
            (Transient, compute.refresh(ours)),
            (Transient, compute.list_vms()),
            (Transient, compute.search_vms(ours.project, ours.name)),
            (Transient, compute.operations(ours)),
            (Transient, compute.get_operation(ours, "operation-1")),
            (OutcomeUnknown, compute.start(ours, "4f0c7a52-6d0e-4a57-9b1c-0d6f5e8a2c41")),
        ]:
            with pytest.raises(kind, match="ReplyToAnotherCall"):
                await call
