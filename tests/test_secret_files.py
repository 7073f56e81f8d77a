import pytest

from fleetmend.secret_files import BadContent, CannotRead, read_pem, read_secret

PEM = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_secret_and_certificate_are_the_same_however_they_were_saved(tmp_path, encoding):
    (tmp_path / "secret").write_bytes(" hünter2\r\n".encode(encoding))
    (tmp_path / "pem").write_bytes(PEM.encode(encoding))

    assert (read_secret(tmp_path / "secret"), read_pem(tmp_path / "pem")) == ("hünter2", PEM.encode())


def test_comment_in_another_encoding_does_not_spoil_a_bundle(tmp_path):
    (tmp_path / "pem").write_bytes(f"# Autorité\n{PEM}".encode("latin-1"))

    assert read_pem(tmp_path / "pem").decode("ascii").endswith(f"\n{PEM}")


@pytest.mark.parametrize(
    ("saved", "kind", "said"),
    [
        (None, CannotRead, "No such file"),
        (b" \n", BadContent, "is empty"),
        (b"# mine\nhunter2", BadContent, "one line"),
        (b"\x80hunter2", BadContent, "not text"),
        pytest.param(b"hunter2" * 200_000, BadContent, "too large", id="large"),
    ],
)
def test_error_names_the_cause_and_quotes_neither_content_nor_path(tmp_path, saved, kind, said):
    if saved:
        (tmp_path / "hunter2").write_bytes(saved)

    with pytest.raises(kind, match=said) as refused:
        read_secret(tmp_path / "hunter2")

    assert "hunter2" not in str(refused.value)
