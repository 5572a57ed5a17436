"""`nox` runs every check. `nox -s tests -- --device cuda` runs the tests on a GPU."""

import json
import sys
import tempfile
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"

ROOT = Path(__file__).resolve().parent
PROJECT = nox.project.load_toml(ROOT / "pyproject.toml")
AMINO_ACIDS = ROOT.parent / "shared" / "data" / "amino" / "claus.mat"
AMINO_ACIDS_ERROR = 0.0250485

QUICK_TESTS = {
    # Each process has a core, which the libraries' own threads would only fight over.
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    # On the tests' tiny arrays, JAX spends nearly all its time compiling.
    "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
    "XLA_FLAGS": "--xla_cpu_use_fusion_emitters=false",
}

shared: dict[str, str] = {}
"""Where `environment` left its Python, which the other sessions use."""


@nox.session(reuse_venv=True, default=False)
def environment(session: nox.Session) -> None:
    """Install the package, its backends and the checkers, once for all sessions."""
    session.install("-e", ".", *nox.project.dependency_groups(PROJECT, "check", "test"))
    shared["python"] = str(Path(session.bin, "python").absolute())


def run_module(session: nox.Session, *arguments: str) -> None:
    session.run(shared["python"], "-m", *arguments, external=True)


@nox.session(python=False, requires=["environment"])
def lint(session: nox.Session) -> None:
    """Check everything with ruff, and the source with strict mypy and import-linter."""
    run_module(session, "ruff", "check", ".")
    run_module(session, "ruff", "format", "--check", ".")
    run_module(session, "mypy")
    session.run(Path(shared["python"]).with_name("lint-imports"), "--no-cache", external=True)


@nox.session(python=False)
def package(session: nox.Session) -> None:
    """Install the wheel, then the last commit by its git URL, and fit outside the checkout."""
    with tempfile.TemporaryDirectory() as folder, session.chdir(folder):
        session.run(sys.executable, "-m", "venv", "venv")
        programs = Path(folder, "venv", "bin")
        pip = [programs / "python", "-m", "pip", "--quiet"]
        session.run(*pip, "wheel", "--no-deps", ROOT)
        for source in (*Path(folder).glob("*.whl"), f"git+{ROOT.as_uri()}"):
            session.run(*pip, "install", "--no-compile", source)
            check_main_job(session, programs / "tensorcore")
            session.run(*pip, "uninstall", "--yes", "tensorcore")


def check_main_job(session: nox.Session, program: Path) -> None:
    if not AMINO_ACIDS.exists():
        session.run(program, "demo")
        return
    arguments = ["cpd", AMINO_ACIDS, "--rank", "3", "--json"]
    output = session.run(program, *arguments, silent=True, stderr=None)
    error = json.loads(str(output))["relative_error"]
    if round(error, 7) != AMINO_ACIDS_ERROR:
        session.error(f"the amino acids' relative error is {error}, not {AMINO_ACIDS_ERROR}")


@nox.session(python=False, requires=["environment"])
def tests(session: nox.Session) -> None:
    """Run pytest on every backend. Arguments after -- go to pytest."""
    session.env.update(QUICK_TESTS)
    run_module(session, "pytest", *(session.posargs or ["--numprocesses=auto", "--maxprocesses=8"]))


@nox.session(python=False, requires=["environment"], default=False)
def benchmarks(session: nox.Session) -> None:
    """Race TensorLy and pyttb. Arguments after -- go to `python -m benchmarks`."""
    run_module(session, "pip", "install", *nox.project.dependency_groups(PROJECT, "benchmarks"))
    run_module(session, "benchmarks", *session.posargs)
