"""How values become Temporal payloads: pydantic's JSON, except that unreadable input reaches the runbook.

The SDK would fail the workflow task on it for ever, where a runbook can refuse it with a message.
"""

from collections.abc import Sequence
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.contrib.pydantic import PydanticPayloadConverter
from temporalio.converter import DataConverter


class Unreadable:
    """Stands for an untyped argument that is not valid JSON."""


class _Converter(PydanticPayloadConverter):
    def from_payloads(self, payloads: Sequence[Payload], type_hints: list[type] | None = None) -> list[Any]:
        try:
            return super().from_payloads(payloads, type_hints)
        except (KeyError, RuntimeError, ValueError):
            if type_hints and any(hint is not Any for hint in list[object](type_hints)):
                raise
            return [Unreadable() for _ in payloads]


data_converter = DataConverter(payload_converter_class=_Converter)
