"""The two kinds of model: what we store, and what people type."""

from pydantic import BaseModel, BeforeValidator, ConfigDict

Several = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
"""Lets a list of one be written as its item."""


class Record(BaseModel):
    """Kept in histories. Unknown fields are ignored, so that an older reader opens a newer record."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)


class Input(BaseModel):
    """Written by a person or another program. An unknown field is a mistake, and is named."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)
