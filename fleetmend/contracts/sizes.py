"""Amounts of data as people read them."""

from pydantic import ByteSize


def spoken_size(size: int) -> str:
    return ByteSize(size).human_readable(separator=" ")


def spoken_files(files: int, size: int) -> str:
    return f"{files:,} file{'' if files == 1 else 's'} ({spoken_size(size)})"
