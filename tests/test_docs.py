"""The manual's examples run, its links resolve, and its reference and its tables are true."""

import re
import tomllib
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support import outer_sum, true_error

import tensorcore as tc
from docs import build_api

ROOT = Path(__file__).resolve().parents[1]
PAGES = pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)


@PAGES
def test_the_examples_run(page, tmp_path, monkeypatch, request):
    """A page that opens a file such as "dorrit/dorrit.mat" gets that folder of the real data."""
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    for library in re.findall(r"^(?:import|from) (\w+)", "".join(blocks), re.MULTILINE):
        pytest.importorskip(library)
    for folder in set(re.findall(r'"(\w+)/\w+\.mat"', "".join(blocks))):
        Path(folder).symlink_to(request.getfixturevalue("shared_data") / folder)
    exec(compile("\n".join(blocks), page.name, "exec"), {"__name__": "example"})


@PAGES
def test_the_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    listed = re.findall(r"\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text("utf-8"))
    assert set(listed) == {page.name for page in (ROOT / "docs").glob("*.md")}


def test_the_api_reference_is_complete_and_current():
    pytest.importorskip("torch")
    pytest.importorskip("sklearn")
    assert build_api.undocumented() == []
    is_current = build_api.PAGE.read_text("utf-8") == build_api.page()
    assert is_current, "run: python docs/build_api.py"


def test_the_example_of_a_backend_is_the_one_that_the_tests_use():
    plugin = (ROOT / "tests" / "plugin" / "tensorcore_strict.py").read_text("utf-8")
    assert plugin.split('"""')[-1].strip() in (ROOT / "docs" / "extending.md").read_text("utf-8")


def test_the_table_of_layers_is_the_contract():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    _, *layers = project["tool"]["importlinter"]["contracts"][0]["layers"]
    section = (ROOT / "docs" / "architecture.md").read_text("utf-8").split("## Seams")[0]
    *rows, _ = re.findall(r"^\| `(.*?)` \|", section, re.MULTILINE)
    assert [row.split("`, `") for row in rows] == [layer.split(" | ") for layer in layers]


def combinations():
    section = (ROOT / "docs" / "fitting.md").read_text("utf-8").split("## What combines")[1]
    lines = [line.strip("|").split("|") for line in section.splitlines() if line.startswith("|")]
    header, _, *rows = ([cell.strip() for cell in line] for line in lines)
    return [
        (row[0], column, cell)
        for row in rows
        for column, cell in zip(header[1:], row[1:], strict=True)
        if cell
    ]


@pytest.mark.parametrize(("call", "column", "claim"), combinations())
def test_the_table_of_combinations(call, column, claim):
    rng = np.random.default_rng(0)
    truth = outer_sum([rng.random((rows, 2)) ** 2 for rows in (12, 11, 10)])
    X, options = truth.copy(), {}
    if "missing entries" in column:
        X[rng.random(X.shape) < (0.01 if claim == "few" else 0.3)] = np.nan
    if column == "missing fibres":
        X[rng.random(X.shape[:2]) < 0.3] = np.nan
    if column == "entry weights":
        options["entry_weights"] = rng.random(X.shape) + 0.1
    if "constraints" in column:
        options["constraints"] = "nonnegative"
    name, *method = re.findall(r"[\w-]+", call)
    fit = partial(getattr(tc, name), **options, **({"method": method[0]} if method else {}))
    if claim == "no":
        with pytest.raises(ValueError, match=r"not supported|cannot take"):
            fit(X, 2)
    else:
        rank = (1, 1) if name == "block_term" else 2
        model = fit(np.stack([X, X]), rank)[1] if name.endswith("batch") else fit(X, rank)
        assert true_error(truth, model) < 1e-6
