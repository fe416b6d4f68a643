"""How the flows' parameters appear in Prefect's forms."""

from typing import Annotated, Any, TypeVar

from pydantic import WithJsonSchema

_Pipeline = TypeVar("_Pipeline")
# One field of JSON, like the pipeline's file. A field for each key would make a form many screens long.
AsJson = Annotated[_Pipeline, WithJsonSchema({"type": "object"})]
# The deployment gives the pipeline. With a required parameter, Quick run would open a form instead of running.
DEPLOYED: Any = {}
