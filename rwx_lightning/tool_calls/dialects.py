"""Turn a tool's parameters from the dialects of OpenAPI 3.0 and Gemini into standard JSON Schema."""

from typing import Any

_KEYWORDS_THAT_HOLD_VALUES = ("enum", "const")  # What is under them is data, even if it looks like a schema.
_EXCLUSIVE_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}


def standard_schema(schema: Any) -> Any:
    """A copy of the schema that `jsonschema` reads as the tool's author meant it."""
    if isinstance(schema, list):
        return [standard_schema(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    standard = dict(schema)
    for keyword, value in schema.items():
        if keyword not in _KEYWORDS_THAT_HOLD_VALUES:
            standard[keyword] = standard_schema(value)

    if isinstance(standard.get("type"), str):  # Gemini writes "STRING".
        standard["type"] = standard["type"].lower()
    for exclusive_bound, bound in _EXCLUSIVE_BOUNDS.items():
        if isinstance(standard.get(exclusive_bound), bool):  # OpenAPI writes `minimum: 1, exclusiveMinimum: true`.
            is_exclusive = standard.pop(exclusive_bound)
            if is_exclusive and bound in standard:
                standard[exclusive_bound] = standard.pop(bound)
    if isinstance(standard.get("multipleOf"), float):  # In binary, 19.99 is no multiple of 0.01.
        del standard["multipleOf"]
    if isinstance(standard.get("required"), bool):  # The standard allows only a list of names here.
        del standard["required"]
    if standard.get("nullable") is True:
        return {"anyOf": [standard | {"nullable": False}, {"type": "null"}]}
    return standard
