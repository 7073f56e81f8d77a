from datetime import UTC, datetime

import pytest

from fleetmend.client.signatures import Signatures
from fleetmend.config.gateway import GatewaySettings
from fleetmend.contracts.results import Answer

ANSWER = Answer(gate="g", action="Report gpu-1", approved=True, by="alice", at=datetime(2026, 6, 1, tzinfo=UTC))


@pytest.fixture
def reader(tmp_path):
    def reader(key=None, **tokens):
        for name, secret in (tokens | {"key": key or ""}).items():
            (tmp_path / name).write_text(secret)
        callers = {name: {"token_file": tmp_path / name} for name in tokens}
        return Signatures(GatewaySettings(callers=callers, signing_key_file=key and tmp_path / "key"))

    return reader


def signed(signatures, **changes):
    answer = ANSWER.model_copy(update=changes)
    return answer.model_copy(update={"signature": signatures.of(answer)})


@pytest.mark.parametrize(
    "change",
    [{"by": "bob"}, {"gate": "h"}, {"approved": False}, {"no_backup": True}, {"note": "x"}, {"signature": "é"}],
)
def test_signature_fits_only_what_was_said(reader, change):
    signatures = reader("k", alice="a", bob="b")
    answer = signed(signatures)

    assert [signatures.are_good_for(each) for each in (answer, answer.model_copy(update=change))] == [True, False]
    assert not signatures.are_good_for(answer, "another run")


@pytest.mark.parametrize("name", ["alice", "someone@example.com"])
def test_one_callers_token_signs_for_nobody_else(reader, name):
    forged = signed(reader(bob="b"), by=name)

    assert not reader(alice="a", bob="b").are_good_for(forged)


def test_only_a_signing_key_outlasts_a_rotation_and_no_secret_verifies_nothing(reader):
    by_token, by_key = signed(reader(alice="a")), signed(reader("k", alice="a"))

    assert reader("k", alice="a", bob="b").are_good_for(by_token)
    assert [reader("k", alice="new").are_good_for(each) for each in (by_token, by_key)] == [False, True]
    assert not Signatures(None).checked(by_key.model_copy(update={"verified": True}), "").verified
