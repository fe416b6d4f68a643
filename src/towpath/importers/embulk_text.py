"""Read the configurations in an Embulk file: render its Liquid, and unwrap any Argo workflow around them."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import liquid
import yaml
from liquid.exceptions import LiquidError

from towpath.errors import ConfigError

_MARK = "TOWPATHENV{}VNEHTAPWOT"  # plain YAML, where ${NAME} is not
_VARIABLE = r"""env(?:\.(\w+)|\[['"](\w+)['"]\])"""
_NOW = re.compile(r"""\{\{-?\s*['"](?:now|today)['"]\s*\|\s*date:\s*['"]((?:%[Ymdy]|[-_/])+)['"]\s*-?\}\}""")


@dataclass(frozen=True)
class Configuration:
    config: Any
    schedule: str | None = None
    timezone: str | None = None
    tells_slack: bool = False


class _Yaml(yaml.SafeLoader):
    """Scalars stay as typed, but for null."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [each for each in resolvers if each[0].endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def text_of(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"{path.name} cannot be read: {getattr(error, 'strerror', 'it is not UTF-8')}.") from None


class _Templates(liquid.Loader):
    """Embulk's rule: `include 'a/b'` is a/_b.yml.liquid."""

    def __init__(self, folder: Path, notes: dict[str, str]) -> None:
        self._folder = folder
        self._notes = notes

    def get_source(self, env: liquid.Environment, name: str, context: Any = None, **_: Any) -> liquid.TemplateSource:
        path = self._folder / name
        return liquid.TemplateSource(name=name, text=self.prepared(text_of(path.with_name(f"_{path.name}.yml.liquid"))))

    def prepared(self, text: str) -> str:
        text = _NOW.sub(lambda found: _MARK.format(f"DATE{found[1].encode().hex()}"), text)
        return re.sub(r"\{\{.*?\}\}|\{%.*?%\}", lambda found: self._tag(found[0]), text, flags=re.DOTALL)

    def _tag(self, tag: str) -> str:
        names = [dotted or indexed for dotted, indexed in re.findall(_VARIABLE, tag)]
        if re.search(r"""['"](now|today)['"]\s*\|""", tag):
            raise ConfigError("Its Liquid works out a time. Put {date} or :date in the pipeline, with `date_offset`.")
        if names and re.match(r"\{%-?\s*(if|elsif|unless|case|when|for)\b", tag):
            for name in names:
                if name not in os.environ:
                    remedy = "Set that, even to nothing, and import again."
                    raise ConfigError(f"Its Liquid branches on env.{name}. {remedy}")
                self._notes[f"env.{name}"] = "The branch was chosen by its value at the time of the import."
            return re.sub(_VARIABLE, lambda found: f"settled['{found[1] or found[2]}']", tag)
        if names and (filters := set(re.findall(r"\|\s*(\w+)", tag))):
            if filters != {"default"}:
                raise ConfigError(f"Its Liquid alters env.{names[0]} with a filter. Set a variable to the result.")
            self._notes[f"env.{names[0]}"] = "Its default is not carried over, so the variable must be set."
        return re.sub(_VARIABLE, lambda found: repr(_MARK.format(found[1] or found[2])), tag)


def _with_variables(value: Any) -> Any:
    if isinstance(value, dict):
        return {_with_variables(key): _with_variables(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_with_variables, value))
    if not isinstance(value, str):
        return value
    value = re.sub(_MARK.format("DATE([0-9a-f]+)"), lambda found: f"{{date:{bytes.fromhex(found[1]).decode()}}}", value)
    value = re.sub(_MARK.format(r"(\w+?)"), r"${\1}", value)
    if "TOWPATHENV" in value.upper():
        raise ConfigError("Its Liquid alters a variable from env. Set a variable to the result.")
    return value


def documents(text: str) -> list[Any]:
    """Embulk's YAML parser takes a bare %Y-%m-%d, which ours does not."""
    text = re.sub(r"(format:[ \t]+)(%[^,}\r\n]*?)(?=\s*(?:[,}]|\s#|$))", r"\1'\2'", text, flags=re.MULTILINE)
    try:
        return [each for each in yaml.load_all(text, _Yaml) if each is not None]
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)  # the error's own text quotes the line
        where = f", at line {mark.line + 1} once rendered" if mark else ""
        raise ConfigError(f"It is not valid YAML{where}.") from None


def configurations(path: Path, notes: dict[str, str]) -> Iterator[Configuration]:
    text = text_of(path)
    if path.suffix == ".liquid":
        loader = _Templates(path.parent, notes)
        settled = {name: value for name, value in os.environ.items() if value}
        try:
            text = liquid.Environment(loader=loader).parse(loader.prepared(text)).render({"settled": settled})
        except LiquidError as error:
            raise ConfigError(f"Its Liquid cannot be rendered: {type(error).__name__}.") from None
    for document in documents(text):
        if isinstance(document, dict) and str(document.get("apiVersion")).startswith("argoproj.io"):
            yield from _in_workflow(document, notes)
        else:
            yield Configuration(_with_variables(document))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
    elif isinstance(value, str):
        yield value


def _in_workflow(workflow: dict[str, Any], notes: dict[str, str]) -> Iterator[Configuration]:
    spec = workflow.get("spec") or {}
    schedules = list(_texts([spec.get("schedule"), spec.get("schedules")]))
    if len(schedules) > 1:
        raise ConfigError("spec.schedules: a pipeline has one schedule.")
    handler = (spec.get("workflowSpec") or spec).get("onExit")
    tells_slack = bool(handler) and "slack" in " ".join(_texts(spec)).lower()
    for text in _texts(spec):
        if re.search(r"^in:", text, re.MULTILINE) and re.search(r"^out:", text, re.MULTILINE):
            if "{{" in text:
                raise ConfigError("Its Embulk configuration has Argo's {{parameters}}. Put their values in.")
            notes["spec"] = "Of the workflow, only its Embulk configuration, schedule and Slack exit handler are used."
            yield Configuration(documents(text)[0], next(iter(schedules), None), spec.get("timezone"), tells_slack)
