"""The JSON Schema of a pipeline file, for editors."""

from typing import Any

from pydantic import TypeAdapter

from towpath.config.files import FLOWS, AnyPipeline

_SCALARS = ["string", "number", "boolean", "null"]


def pipeline_schema() -> dict[str, Any]:
    models = TypeAdapter(AnyPipeline).json_schema()["$defs"]
    for model in FLOWS.values():
        own = models[model.__name__]
        del own["properties"]["name"]  # the file's name gives it
        own["required"] = ["flow", *(key for key in own["required"] if key != "name")]
    choices = [
        {"if": {"properties": {"flow": {"const": flow}}}, "then": {"$ref": f"#/$defs/{model.__name__}"}}
        for flow, model in FLOWS.items()
    ]
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "required": ["flow"],
        "properties": {"flow": {"enum": list(FLOWS)}},
        "allOf": choices,
        "$defs": _as_typed(models),
    }


def _as_typed(node: Any) -> Any:
    """An editor reads `no` and 0123 as other types, where we read text. One name may stand for a list of them."""
    if isinstance(node, list):
        return list(map(_as_typed, node))
    if not isinstance(node, dict):
        return node
    if node.get("type") == "string" and not node.keys() & {"enum", "const"}:
        return node | {"type": _SCALARS}
    takes_one = node.get("type") == "array" and node["items"].get("type") == "string"
    return {key: _as_typed(value) for key, value in node.items()} | ({"type": ["array", "string"]} if takes_one else {})
