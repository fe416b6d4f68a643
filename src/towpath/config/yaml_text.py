"""YAML in which a scalar is the text that was typed. The models decide what is a number or a boolean.

YAML 1.1 would read the column `no` as false, `0123` as 83 and `NULL` as nothing at all.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import yaml

from towpath.errors import ConfigError


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {"<": [("tag:yaml.org,2002:merge", re.compile("^<<$"))]}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"`{key.value}` is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
            if isinstance(value, yaml.ScalarNode) and not value.style and value.value in ("", "~", "null"):
                value.tag = "tag:yaml.org,2002:null"
        mapping = super().construct_mapping(node, deep)
        return {key: value for key, value in mapping.items() if value is not None}


def read_yaml(path: Path) -> dict[str, Any]:
    """Return a file's top-level mapping. A key with no value counts as absent."""
    try:
        content = yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        # PyYAML's own message quotes the line, which in a blocks file may hold a password.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = ". Put a value that starts with % or holds { } , or : in quotes" if error.context else ""
        raise ConfigError(f"{path}{line}: {error.problem}{hint}") from None
    except yaml.YAMLError:
        raise ConfigError(f"{path} is not UTF-8 text; save it with that encoding") from None
    if not isinstance(content, dict):
        raise ConfigError(f"{path} must hold keys and their values")
    return content


def expanded(value: Any, where: str, lookup: Callable[[str], str | None] = os.getenv) -> Any:
    """Replace each `${VAR}` with its value in the environment."""

    def variable(found: re.Match[str]) -> str:
        if not (text := lookup(found[1])):
            raise ConfigError(f"{where}: the environment variable {found[1]} is not set")
        return text

    if isinstance(value, dict):
        return {key: expanded(each, where, lookup) for key, each in value.items()}
    if isinstance(value, list):
        return [expanded(each, where, lookup) for each in value]
    return re.sub(r"\$\{([A-Za-z_]\w*)\}", variable, value) if isinstance(value, str) else value
