"""The compile requests of @dataform/core 2 and 3, with the fields of its protos/core.proto that we set."""

# mypy: allow-subclassing-any
import base64
import re
from collections.abc import Mapping

import proto  # type: ignore[import-untyped]

ROOT = "/towpath-project"  # where loader.js puts the project


class Variable(proto.Message):  # an entry of a map, declared by hand so that the variables keep their order
    key = proto.Field(proto.STRING, number=1, optional=True)
    value = proto.Field(proto.STRING, number=2, optional=True)


class ProjectConfig(proto.Message):
    vars = proto.RepeatedField(Variable, number=14)


class CompileConfig(proto.Message):
    project_dir = proto.Field(proto.STRING, number=1)
    project_config_override = proto.Field(ProjectConfig, number=3)
    file_paths = proto.RepeatedField(proto.STRING, number=8)


class GenerateIndexConfig(proto.Message):  # without its paths, this is also core 3's CompileExecutionRequest
    compile_config = proto.Field(CompileConfig, number=1)
    include_paths = proto.RepeatedField(proto.STRING, number=2)
    definition_paths = proto.RepeatedField(proto.STRING, number=3)


class CoreExecutionRequest(proto.Message):
    compile = proto.Field(GenerateIndexConfig, number=1)


def compile_requests(paths: list[str], variables: Mapping[str, str]) -> dict[str, str]:
    """Return the request for each major version of core, in base64."""
    paths = sorted(paths, key=lambda path: path.lower().replace("_", " "))  # as Dataform's CLI orders them
    overrides = {"vars": [{"key": name, "value": value} for name, value in variables.items()]}
    config = {"project_dir": ROOT, "project_config_override": overrides}
    includes = [each for each in paths if re.fullmatch(r"includes/[^/]+\.js", each)]
    definitions = [each for each in paths if re.fullmatch(r"(definitions|models)/.+\.(js|sqlx?)", each)]
    requests: dict[str, proto.Message] = {
        "request2": GenerateIndexConfig(compile_config=config, include_paths=includes, definition_paths=definitions),
        "request3": CoreExecutionRequest(compile={"compile_config": config | {"file_paths": paths}}),
    }
    return {name: base64.b64encode(type(each).serialize(each)).decode() for name, each in requests.items()}
