"""The config's JSON Schema, for editors.

Pydantic's own describes the loaded values. This one describes what people type: `5m`, a list of one as its item, a
section with all its lines commented out. Rules that span several keys are left to the loader.
"""

import re
from collections.abc import Iterator
from datetime import time, timedelta
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from fleetmend.config.budget import Day
from fleetmend.config.settings import Config
from fleetmend.contracts.base import Several
from fleetmend.contracts.durations import PART, UNITS
from fleetmend.contracts.modes import Word

_DEFINITIONS = "#/definitions/"
_SCALAR = {"type": ["string", "number", "boolean"]}


def config_schema() -> JsonSchemaValue:
    schema = Config.model_json_schema(schema_generator=_AsTyped, ref_template=_DEFINITIONS + "{model}")
    models = schema.pop("$defs")
    models["Route"]["properties"]["match"]["additionalProperties"] = _one_or_several(_SCALAR)
    models["GatewaySettings"]["properties"]["listen"]["type"] = ["string", "integer"]
    rule = models["XidRule"]
    short_forms = {"BmcSettings": "url", "Subscription": "name"}
    whole = {name: models[name].copy() for name in short_forms}
    # What a pool leaves out may come from pool_defaults.
    for name in set(_reached(models["PoolSettings"], models)):
        models[name].pop("required", None)
    models["XidRule"] = {"anyOf": [rule["properties"]["first"], rule]}
    models |= {name: {"anyOf": [whole[name]["properties"][key], whole[name]]} for name, key in short_forms.items()}
    # The draft that every editor knows.
    return {"$schema": "http://json-schema.org/draft-07/schema#", **schema, "title": "fleetmend", "definitions": models}


class _AsTyped(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        return super().model_schema(schema) | {"type": ["object", "null"]}

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        keys, values = schema.get("keys_schema"), schema.get("values_schema")
        mapping = {"type": ["object", "null"], "additionalProperties": self.generate_inner(values) if values else {}}
        if pattern := keys and (r"^\d+$" if keys["type"] == "int" else keys.get("pattern")):
            mapping["propertyNames"] = {"pattern": pattern}
        self.update_with_validations(mapping, schema, self.ValidationsMapping.object)
        return mapping

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        inner = super().function_before_schema(schema)
        return _one_or_several(inner["items"]) if schema["function"]["function"] is Several.func else inner

    def enum_schema(self, schema: core_schema.EnumSchema) -> JsonSchemaValue:
        listed = super().enum_schema(schema)
        if not issubclass(schema["cls"], Word):
            return listed
        words = "|".join(_any_case(member.value).replace("_", "[_-]") for member in schema["members"])
        whole_name = f"([A-Za-z]*{_any_case('day')})?" if schema["cls"] is Day else ""
        # Editors offer the first, and accept the second.
        return {"anyOf": [{"enum": listed["enum"]}, {"type": "string", "pattern": f"^({words}){whole_name}$"}]}

    def timedelta_schema(self, schema: core_schema.TimedeltaSchema) -> JsonSchemaValue:
        return {
            "type": "string",
            "pattern": rf"^\s*(?:(?:{_any_case(PART)})+|[Pp][0-9Tt]\S*)$",
            "patternErrorMessage": "Write it with a unit, like 90s, 15m, 2h, 21d or 3w.",
        }

    def time_schema(self, schema: core_schema.TimeSchema) -> JsonSchemaValue:
        return {"type": "string", "pattern": r"^(([01]?\d|2[0-3]):[0-5]\d|24:00)$"}

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        # What an editor takes for a number is text to the loader.
        return super().str_schema(schema) | _SCALAR

    def int_schema(self, schema: core_schema.IntSchema) -> JsonSchemaValue:
        return super().int_schema(schema) | {"type": ["integer", "string"], "pattern": r"^\d[\d_]*$"}

    def float_schema(self, schema: core_schema.FloatSchema) -> JsonSchemaValue:
        return super().float_schema(schema) | {"type": ["number", "string"], "pattern": r"^[\d._]+([Ee][+-]?\d+)?$"}

    def bool_schema(self, schema: core_schema.BoolSchema) -> JsonSchemaValue:
        # To an editor, which reads YAML 1.2, `yes` is text.
        words = _any_case("true|false|yes|no|on|off")
        return {
            "anyOf": [{"type": "boolean"}, {"type": "string", "pattern": f"^({words})$"}, {"const": 0}, {"const": 1}]
        }

    def model_field_schema(self, schema: core_schema.ModelField) -> JsonSchemaValue:
        # Bounds on a duration or a size come out under these names, which are not JSON Schema's.
        return {key: value for key, value in super().model_field_schema(schema).items() if key not in ("le", "ge")}

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        if isinstance(schema.get("default"), BaseModel | None):
            return self.generate_inner(schema["schema"])
        return super().default_schema(schema)

    def encode_default(self, dft: Any) -> Any:
        """Editors insert it, so it has to load."""
        if isinstance(dft, timedelta):
            seconds = round(dft.total_seconds())
            return next(f"{seconds // size}{unit}" for unit, size in UNITS.items() if seconds % size == 0)
        return f"{dft:%H:%M}" if isinstance(dft, time) else super().encode_default(dft)


def _one_or_several(item: JsonSchemaValue) -> JsonSchemaValue:
    return {"anyOf": [{"type": "array", "items": item}, item]}


def _any_case(pattern: str) -> str:
    """A schema's patterns take no flags."""
    return re.sub(r"(?<!\\)[A-Za-z]", lambda letter: f"[{letter[0].upper()}{letter[0].lower()}]", pattern)


def _reached(schema: JsonSchemaValue, models: dict[str, JsonSchemaValue]) -> Iterator[str]:
    for name in re.findall(rf"{_DEFINITIONS}(\w+)", str(schema)):
        yield name
        yield from _reached(models[name], models)
