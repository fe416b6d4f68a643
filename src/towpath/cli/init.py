"""towpath init"""

import json
from argparse import Namespace
from contextlib import chdir
from importlib.resources import files
from pathlib import Path

from towpath.cli import samples, sync
from towpath.cli.schema import pipeline_schema
from towpath.errors import ConfigError, DataError, listed

_EXAMPLES = ["customers.yaml", "marts.yaml", "models/**/*.*", "kubernetes/*"]
_FOR_EDITORS = "# yaml-language-server: $schema=../pipeline.schema.json\n"
_OWN = {
    "Dockerfile": """\
# Build towpath's own image first, from its repository: docker build -t towpath PATH_OR_GIT_URL
ARG TOWPATH_IMAGE=towpath
FROM ${TOWPATH_IMAGE}
WORKDIR /project
COPY --chown=1000:1000 . .
# This also installs the models' npm packages, so that no run has to.
RUN towpath check --models
""",
    ".dockerignore": ".*\nblocks\ndata\n**/node_modules\n",
    ".gitignore": ".venv/\n__pycache__/\n/data/\nnode_modules/\n",
}


def main(options: Namespace) -> int:
    examples, blocks = Path(str(files("towpath.deployments"))), files("towpath.blocks")
    found = [path for pattern in _EXAMPLES for path in examples.glob(pattern)]
    content = {f"deployments/{path.relative_to(examples)}": path.read_text("utf-8") for path in found}
    for name in ("local.yaml", "cloud.example.yaml"):
        lines = (blocks / name).read_text("utf-8").splitlines(keepends=True)
        content[f"blocks/{name}"] = "".join(
            each for each in lines if each.startswith(("#", "gcp", "landing", "warehouse", "alerts"))
        )
    for name in ("customers", "marts"):
        content[f"deployments/{name}.yaml"] = _FOR_EDITORS + content[f"deployments/{name}.yaml"]
    content["pipeline.schema.json"] = json.dumps(pipeline_schema(), indent=1)
    if taken := [name for name in content if (options.dir / name).exists()]:
        raise ConfigError(f"{options.dir} already has {listed(taken, 3)}. Give a new folder.")
    try:
        for name, text in (content | _OWN).items():
            (path := options.dir / name).parent.mkdir(parents=True, exist_ok=True)
            if not path.exists():
                path.write_text(text, "utf-8")
        with chdir(options.dir):
            if not Path("data/landing").exists():
                samples.write_customers(Path("data/landing/data"))
            sync.main(Namespace(check=False))
    except OSError as error:
        raise DataError(f"{error.filename} cannot be written: {error.strerror}.") from None
    print(f"The project is in {options.dir}. From there, try: towpath run customers --blocks blocks/local.yaml")
    return 0
