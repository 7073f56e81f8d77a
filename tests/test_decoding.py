import pytest

from fleetmend.decoding import saved_text
from fleetmend.documents import load_json

TEXT = '{"café": "\N{FIRE}"}\r\n'


@pytest.mark.parametrize("mark", ["", "\N{BYTE ORDER MARK}"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_text_is_the_same_however_it_was_saved(encoding, mark):
    saved = (mark + TEXT).encode(encoding)

    assert saved_text(saved) == TEXT
    assert load_json(saved) == {"café": "\N{FIRE}"}


def test_log_that_was_truncated_under_its_writer_is_not_taken_for_wide_text():
    assert saved_text(bytes(4096) + b"line\n").lstrip("\0") == "line\n"


def test_bad_byte_is_an_error_unless_the_caller_can_lose_it():
    with pytest.raises(UnicodeDecodeError):
        saved_text(b"caf\xe9!")
    assert saved_text(b"caf\xe9!", "replace") == "caf\N{REPLACEMENT CHARACTER}!"
