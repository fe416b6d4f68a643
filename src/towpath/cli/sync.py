"""towpath sync: prefect.yaml cannot include files, so the pipelines are written into it."""

from argparse import Namespace
from pathlib import Path

import yaml

from towpath.config.deployments import deployments_of
from towpath.config.files import DEPLOYMENTS, AnyPipeline, check_chain, pipeline_files, read_pipeline
from towpath.config.yaml_text import read_yaml
from towpath.errors import ConfigError, counted
from towpath.values.names import repeated

PROJECT = Path("prefect.yaml")
_NEW = """\
name: towpath

# The flows are installed with the package. With no step here, Prefect would copy the worker's folder for each run.
pull:
- prefect.deployments.steps.set_working_directory: {directory: .}

"""
_HEADING = "deployments:  # written by `towpath sync` from deployments/*.yaml\n"


def main(options: Namespace) -> int:
    paths = pipeline_files()
    if not DEPLOYMENTS.is_dir():
        raise ConfigError(f"There is no {DEPLOYMENTS}/ here. Run this in a project's folder.")
    if twice := repeated(path.stem for path in paths):
        raise ConfigError(f"Two files in {DEPLOYMENTS}/ are both named {twice[0]}.")
    check_chain(pipelines := list(map(_pipeline, paths)))
    entries = [entry for pipeline in pipelines for entry in deployments_of(pipeline)]
    listing = yaml.safe_dump(entries, sort_keys=False, allow_unicode=True, width=116)
    old = PROJECT.read_text("utf-8") if PROJECT.exists() and read_yaml(PROJECT) else ""
    new = _with_deployments(old or _NEW, _HEADING + listing if paths else "deployments: []\n")
    if new == old:
        print(f"{PROJECT} is up to date.")
    elif options.check:
        raise ConfigError(f"{PROJECT} is out of date. Run `towpath sync`.")
    else:
        PROJECT.write_text(new, "utf-8")
        print(f"Wrote {counted(len(entries), 'deployment')} to {PROJECT}.")
    return 0


def _pipeline(path: Path) -> AnyPipeline:
    pipeline = read_pipeline(path)
    # `prefect deploy` would erase a {{ placeholder }}, or put a secret in its place in clear.
    if "{{" in pipeline.model_dump_json():  # JSON can hold two in a row only inside a string
        raise ConfigError(
            f"{path}: `{{{{` is refused, since Prefect would take it for a placeholder. Put a space between."
        )
    return pipeline


def _with_deployments(text: str, deployments: str) -> str:
    """Replace the file's `deployments`. Everything else stays as it was typed, comments included."""
    document = yaml.compose(text, yaml.SafeLoader)
    keys = [key for key, _ in document.value] if document else []
    lines = (text if text.endswith("\n") else text + "\n").splitlines(keepends=True)
    at = next((at for at, key in enumerate(keys) if key.value == "deployments"), None)
    if at is None:
        return "".join(lines) + deployments
    end = keys[at + 1].start_mark.line if at + 1 < len(keys) else len(lines)
    while not lines[end - 1].strip() or lines[end - 1].startswith("#"):
        end -= 1
    return "".join([*lines[: keys[at].start_mark.line], deployments, *lines[end:]])
