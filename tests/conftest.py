"""One fixture, `place`, runs a test on every installed backend."""

import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parent / "plugin"))

from support import Place

from tensorcore_backends import HOST, resolve_placement

BACKENDS = ("numpy", "torch", "jax", "cupy", "strict")


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where the backends compute: cpu or cuda")


def pytest_sessionstart(session):
    # Asking for a GPU that is not there must fail, not skip every test.
    try:
        resolve_placement(HOST, "cpu", None, session.config.getoption("--device"))
    except ValueError as error:
        raise pytest.UsageError(str(error)) from error


@pytest.fixture(params=BACKENDS)
def place(request):
    try:
        found = resolve_placement(HOST, "cpu", request.param, request.config.getoption("--device"))
    except ValueError as error:
        pytest.skip(str(error))
    return Place(*found)


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data sets are not in ../shared/data")
    return folder
