"""How values become Temporal payloads: pydantic's JSON, except that unreadable input reaches the runbook.

The SDK would fail the workflow task on it for ever, where a runbook can refuse it with a message.
Errors become failures as in the SDK, but small enough for Temporal to keep. A large fleet's ledger is compressed.
"""

import zlib
from collections.abc import Sequence
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.api.failure.v1 import Failure
from temporalio.contrib.pydantic import PydanticPayloadConverter
from temporalio.converter import DataConverter, DefaultFailureConverter, PayloadConverter

# Of an attempt that will be retried Temporal keeps 4 KiB. Past that, it says only "Failure exceeds size limit."
_LARGEST_FAILURE = 4000
# Temporal warns at this size, and refuses four times as much. No result is so large, so any SDK reads those.
_LARGEST_PLAIN = 512 * 1024
_PLAIN, _COMPRESSED = b"json/plain", b"json/zlib"


class Unreadable:
    """Stands for an untyped argument that is not valid JSON."""


class _Converter(PydanticPayloadConverter):
    def to_payloads(self, values: Sequence[Any]) -> list[Payload]:
        return [*map(_compressed_if_large, super().to_payloads(values))]

    def from_payloads(self, payloads: Sequence[Payload], type_hints: list[type] | None = None) -> list[Any]:
        try:
            return super().from_payloads([*map(_plain, payloads)], type_hints)
        except (KeyError, RuntimeError, ValueError, zlib.error):
            if type_hints and any(hint is not Any for hint in list[object](type_hints)):
                raise
            return [Unreadable() for _ in payloads]


def _compressed_if_large(payload: Payload) -> Payload:
    if payload.metadata.get("encoding") != _PLAIN or len(payload.data) <= _LARGEST_PLAIN:
        return payload
    return Payload(metadata={"encoding": _COMPRESSED}, data=zlib.compress(payload.data, 4))


def _plain(payload: Payload) -> Payload:
    if payload.metadata.get("encoding") != _COMPRESSED:
        return payload
    return Payload(metadata={"encoding": _PLAIN}, data=zlib.decompress(payload.data))


class _SmallFailures(DefaultFailureConverter):
    def to_failure(self, exception: BaseException, payload_converter: PayloadConverter, failure: Failure) -> None:
        super().to_failure(exception, payload_converter, failure)
        will_be_retried = (
            failure.HasField("application_failure_info") and not failure.application_failure_info.non_retryable
        )
        if will_be_retried and failure.ByteSize() > _LARGEST_FAILURE:
            # The worker's log has these.
            failure.ClearField("stack_trace")
            failure.ClearField("cause")
            if (excess := failure.ByteSize() - _LARGEST_FAILURE) > 0:
                failure.message = failure.message.encode()[:-excess].decode(errors="ignore") + "…"


data_converter = DataConverter(payload_converter_class=_Converter, failure_converter_class=_SmallFailures)
