"""Installs what the tests need into .venv, then runs them. Any arguments go to pytest."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from support.servers import find_program

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
BIGQUERY = VENV / "bigquery-emulator"
BIGQUERY_PACKAGES = ["local-bigquery==0.3.2", "duckdb==1.5.5", "duckdb-extension-ducklake==1.5.5"]
CONDA_PACKAGES = {
    "kubernetes/bin/kube-apiserver": ["kubernetes-server", "kubernetes-client", "etcd"],
    "mysql/bin/mysqld": ["mysql-server=8.4"],
}
DATAFORM_CORES = ["2.9.0", "3.0.62"]
PACKAGES = {"initdb": ["postgresql"], "mariadbd": ["mariadb-server-core", "mariadb-client-core"]}


def run(*command):
    subprocess.run(list(map(str, command)), cwd=ROOT, check=True)


def uv(*arguments):
    run(VENV / "bin" / "uv", "--quiet", *arguments)


def install_project():
    if not PYTHON.exists():
        run(sys.executable, "-m", "venv", VENV)
    if not (VENV / "bin" / "uv").exists():
        run(PYTHON, "-m", "ensurepip")
        run(PYTHON, "-m", "pip", "install", "--quiet", "-c", "constraints.txt", "uv")
    uv("pip", "install", "--python", PYTHON, "--compile-bytecode", "-c", "constraints.txt", "-e", ".[test]")
    run(PYTHON, "-m", "compileall", "-q", "src", "blocks", "flows", "tasks")  # for the processes that tests start


def install_bigquery_emulator():
    """It needs Python 3.13 and a DuckDB of its own. uv finds or fetches that Python, but not behind pyenv's shims."""
    if not (BIGQUERY / "bin" / "python").exists():
        pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
        uv("venv", "--clear", "--python", next(pyenv.glob("versions/3.13*/bin/python"), "3.13"), BIGQUERY)
    uv("pip", "install", "--python", BIGQUERY / "bin" / "python", "--compile-bytecode", *BIGQUERY_PACKAGES)


def install_dataform_cores():
    """Beforehand, since the tests themselves talk to loopback only."""
    for version in DATAFORM_CORES:
        subprocess.run(
            [VENV / "bin/towpath", "models", "compile", "--core", version, "tests/support/models"],
            cwd=ROOT,
            env=os.environ | {"XDG_CACHE_HOME": str(VENV / "cache")},
            check=True,
        )


def install_debian_packages(packages):
    """From Debian's packages. Elsewhere, put the programs on the PATH beforehand."""
    if missing := [name for program, names in packages.items() if not find_program(program) for name in names]:
        if not shutil.which("apt-get"):
            sys.exit(f"Install {', '.join(missing)}, for instance from conda-forge, and run this again.")
        sudo = [] if os.geteuid() == 0 else ["sudo"]
        apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
        run(*apt, "update")
        run(*apt, "install", "--yes", "--no-install-recommends", *missing)


def install_conda_packages():
    """Each set of packages gets an environment of its own under .venv."""
    for program, packages in CONDA_PACKAGES.items():
        if not (VENV / program).exists():
            if not (conda := next(filter(shutil.which, ["micromamba", "mamba", "conda"]), None)):
                sys.exit(
                    f"The heavy tests take {packages[0]} from conda-forge. Install micromamba, and run this again."
                )
            prefix = (VENV / program).parents[1]
            run(conda, "create", "--yes", "--quiet", "--prefix", prefix, "--channel", "conda-forge", *packages)


if __name__ == "__main__":
    print("Installing what the tests need...", flush=True)
    install_project()
    install_debian_packages(PACKAGES)
    if "--heavy" in sys.argv:
        install_debian_packages({"chromium": ["chromium"]})
        install_conda_packages()
    install_dataform_cores()
    install_bigquery_emulator()
    os.chdir(ROOT)
    os.execv(PYTHON, [PYTHON, "-m", "pytest", "-n", "2", *sys.argv[1:]])
