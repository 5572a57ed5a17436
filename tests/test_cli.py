import csv
import json
import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import eem_support as lab
import numpy as np
import pytest
import xarray as xr
from support import planted, true_error

import tensorcore as tc
from tensorcore.cli import main
from tensorcore.cli.eem_options import with_flags

X, _ = planted((6, 7, 8), 2, noise=0.01)
PROGRAM = [sys.executable, "-m", "tensorcore"]

# Warnings are printed here, as they are for a user.
pytestmark = pytest.mark.filterwarnings("default::UserWarning")


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture(autouse=True)
def folder_with_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("X.npy", X)
    np.savez("two.npz", A=X, B=X[:3])


@pytest.fixture
def run(capsys):
    return lambda line, *more: Outcome(main([*line.split(), *more]), *capsys.readouterr())


@pytest.fixture
def undrawn(monkeypatch):
    """Figures are built but not rendered, which is slow and has tests of its own."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)


def replace_cpd(monkeypatch, failure):
    def fail(*_, **__):
        raise failure

    monkeypatch.setattr(tc, "cpd", fail)


def test_cpd_prints_the_report_of_the_model_that_it_saves(run):
    outcome = run("cpd X.npy --rank 2 --json -o fit")
    model = tc.load_model("fit")
    expected = {**model.report.to_dict(), "shape": X.shape, "rank": 2}
    assert outcome.json == json.loads(json.dumps(expected))
    assert outcome.json["relative_error"] == pytest.approx(true_error(X, model), rel=1e-3)
    assert outcome.err == ""


def test_the_summary_is_short_and_plain(run):
    status, out, err = run("cpd two.npz --name B --rank 2 -o fit.npz")
    assert (status, err) == (0, "")
    assert out.isascii()
    assert len(out.splitlines()) < 12
    for fact in ("rank 2", "3x7x8", "fit.npz", f"{tc.cpd(X[:3], 2).report.relative_error:.6g}"):
        assert fact in out


def test_the_amino_acids_reach_their_known_error(run, shared_data):
    outcome = run("cpd --rank 3 --json", str(shared_data / "amino" / "claus.mat"))
    assert outcome.json["relative_error"] == pytest.approx(0.0250485, abs=5e-8)


def test_options_reach_the_fit(run, monkeypatch):
    calls, model = [], tc.cpd(X, 2)
    monkeypatch.setattr(tc, "cpd", lambda data, rank, **options: calls.append(options) or model)
    run("cpd X.npy --rank 2")
    run(
        "cpd X.npy --rank 2 --nonnegative --backend jax --device cuda:1 --dtype float32 "
        "--method als --starts 3 --seed 0 --tol 0 --max-iter 7"
    )
    assert calls == [
        {},
        {"constraints": "nonnegative", "backend": "jax", "device": "cuda:1", "dtype": "float32"}
        | {"method": "als", "starts": 3, "seed": 0, "tol": 0, "max_iter": 7},
    ]


@pytest.mark.parametrize(
    ("size", "ranks"),
    [
        ("--ranks 2 3 4", [2, 3, 4]),
        ("--ranks 2,3,4", [2, 3, 4]),
        ("--rank 2, all, 3", [2, 7, 3]),
        ("--ranks None 2 2", [6, 2, 2]),
        ("--rank 3 --method auto", [3, 3, 3]),
        ("--max-error 0.02 --method svd --dtype float32", [2, 2, 2]),
    ],
)
def test_tucker_takes_its_size_in_several_ways(run, size, ranks):
    report = run(f"tucker X.npy {size} --json").json
    assert report["ranks"] == ranks
    assert report["relative_error"] < 0.011


def test_json_stays_strict_for_numbers_that_it_lacks(run, monkeypatch):
    np.save("huge.npy", X * 1e200)
    assert run("cpd huge.npy --rank 2 --json").json["relative_error"] < 0.011
    model = tc.cpd(X, 2)
    model = replace(model, report=replace(model.report, starts=(1.0, np.inf, np.nan)))
    monkeypatch.setattr(tc, "cpd", lambda *_: model)
    assert run("cpd X.npy --rank 2 --json").json["starts"] == [1, None, None]


@pytest.mark.usefixtures("undrawn")
def test_the_demo_says_that_it_is_simulated_and_recovers_the_truth(run):
    Path("tensorcore-demo.html").write_text("mine")
    status, out, err = run("demo -o demo.npz")
    assert out.endswith("tensorcore-demo-2.html\n")
    assert "passed the checks" in Path("tensorcore-demo-2.html").read_text("utf-8")
    assert (status, err) == (0, "")
    assert "simulated" in out.splitlines()[0]
    assert "emission (nm)" in tc.load_model("demo.npz").labels
    recovery = run("demo --json").json["recovery"]
    assert sorted(map(str, Path().glob("*.html"))) == [
        "tensorcore-demo-2.html",
        "tensorcore-demo.html",
    ]
    assert Path("tensorcore-demo.html").read_text() == "mine"
    assert min(min(dye.values()) for dye in recovery.values()) > 0.999


def test_backends_lists_devices_and_what_to_install(run):
    available = tc.available_backends()
    assert run("backends --json").json == {name: list(has) for name, has in available.items()}
    rows = dict(line.split(maxsplit=1) for line in run("backends").out.splitlines())
    assert rows["numpy"] == "cpu"
    for name in {"torch", "jax", "cupy"} - set(available):
        assert "pip install" in rows[name] or "no device" in rows[name]


def test_version_and_help(run):
    assert run("--version") == (0, f"tensorcore {tc.__version__}\n", "")
    for command in ("", "demo", "cpd", "tucker", "rank", "report", "eem", "backends"):
        status, out, _ = run(f"{command} --help")
        assert status == 0
        assert out.startswith(f"usage: tensorcore {command}")


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("", 2, "{demo,cpd,tucker,parafac2,"),
        ("fit X.npy", 2, "invalid choice"),
        ("cpd X.npy", 2, "--rank"),
        ("cpd X.npy --rank two", 2, "'two'"),
        ("cpd X.npy --rank 2 --starts many", 2, "'many'"),
        ("cpd X.npy --rank 2 --colour", 2, "--colour"),
        ("tucker X.npy", 2, "--ranks"),
        ("tucker X.npy --ranks 2 x 2", 2, "'x'"),
        ("tucker X.npy --ranks ,", 2, "','"),
        ("tucker X.npy --ranks 2 --max-error 0.1", 2, "not allowed"),
        ("tucker X.npy --ranks 2 2", 1, "ranks"),
        ("tucker X.npy --ranks all", 1, "every mode whole"),
        ("tucker X.npy --max-error 0.1 --tol 0", 1, "--tol needs --ranks"),
        ("tucker X.npy --ranks 2 --method svd", 1, "--method needs --max-error"),
        ("cpd X.npy --rank 0", 1, "rank"),
        ("rank X.npy --ranks 3-1", 2, "such as 1-6"),
        ("rank X.npy -o plot.bmp", 1, "must end in"),
        ("report X.npy two.npz", 1, "no saved model"),
        ("report X.npy -o X.npy", 1, "overwrite the input"),
        ("eem absent", 1, "absent: No such file"),
        ("eem .", 1, "into the input"),
        ("eem X.npy -o two.npz", 1, "must be a folder"),
        ("eem X.npy --raman 3 --no-scatter", 1, "--raman and --no-scatter contradict"),
        ("eem X.npy --excitation 250:200:5", 2, "FIRST:LAST:STEP"),
        ("cpd absent.mat --rank 2", 1, "absent.mat: No such file"),
        ("cpd two.npz --rank 2", 1, "A (6x7x8), B (3x7x8)"),
        ("cpd X.npy --rank 2 --backend abacus", 1, "abacus"),
        ("cpd X.npy --rank 2 --device cuda:99", 1, "cuda:99"),
        ("cpd X.npy --rank 2 --method magic --json", 1, "magic"),
    ],
)
def test_bad_input_ends_with_one_line(run, line, status, cause):
    outcome = run(line)
    assert (outcome.status, outcome.out) == (status, "")
    (message,) = outcome.err.splitlines()
    assert message.startswith("tensorcore: error: ")
    assert cause in message


@pytest.mark.parametrize(
    ("output", "cause"),
    [("absent/fit.npz", "folder does not exist"), (".", "is a folder"), ("link", "the input")],
)
def test_the_output_is_checked_before_the_fit(run, monkeypatch, output, cause):
    os.symlink("X.npy", "link")
    replace_cpd(monkeypatch, AssertionError("the fit began"))
    status, _, err = run(f"cpd X.npy --rank 2 -o {output}")
    assert status == 1
    assert cause in err


def test_unforeseen_failures_are_one_line_too(run, monkeypatch):
    replace_cpd(monkeypatch, RuntimeError("CUDA error:\n  out of memory"))
    expected = "tensorcore: error: RuntimeError: CUDA error: out of memory\n"
    assert run("cpd X.npy --rank 2") == (1, "", expected)


def test_a_warning_is_one_line_beside_the_json(run):
    outcome = run("cpd X.npy --rank 4 --method als --max-iter 1 --tol 1e-15 --json")
    assert outcome.json["converged"] is False
    assert {line[:21] for line in outcome.err.splitlines()} == {"tensorcore: warning: "}


def test_ctrl_c_is_quiet_and_leaves_no_file(run, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: signal.default_int_handler(signal.SIGINT, None))
    assert run("cpd X.npy --rank 2 -o fit.npz") == (130, "", "")
    assert sorted(os.listdir()) == ["X.npy", "two.npz"]


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        command = [*PROGRAM, "cpd", "X.npy", "--rank", "2"]
        process = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, timeout=60)
    assert (process.returncode, process.stderr) == (141, b"")


@pytest.fixture
def labelled():
    axes = {"sample": list("abcdef"), "em": np.arange(7.0), "ex": np.arange(8)}
    data = xr.DataArray(X.copy(), axes, name="signal")
    data[0, 0] = np.nan
    data = data.assign_coords(sample_included=data["sample"] != "b")
    data.to_netcdf("data.nc", engine="h5netcdf")
    return data


def test_the_suffix_of_the_output_chooses_the_export(run, labelled):
    for output in ("fit.npz", "fit.NC", "fit.csv"):
        assert run(f"cpd data.nc --included --rank 2 --json -o {output}").json["shape"] == [5, 7, 8]
    scores = tc.load_model("fit.npz").factor("sample")
    assert scores["sample"].values.tolist() == list("acdef")
    xr.testing.assert_equal(tc.load("fit.NC", "factor_sample"), scores)
    with open("fit.csv") as stream:
        assert f'"factor_sample","c",{scores.values[1, 0]},' in stream.read()


def test_cpd_passes_on_its_own_options(run, monkeypatch):
    calls, model = [], tc.cpd(X, 2)
    monkeypatch.setattr(tc, "cpd", lambda data, _, **given: calls.append((data, given)) or model)
    run("cpd X.npy --rank 2 --loss huber --memory-limit 2GB --checkpoint state")
    run("cpd X.npy --rank 2 --memory-limit 1000")
    (data, first), (_, second) = calls
    assert isinstance(data, np.memmap)
    assert first == {"loss": "huber", "memory_limit": "2GB", "checkpoint": Path("state")}
    assert second == {"memory_limit": 1000}
    assert "overwrite the input" in run("cpd X.npy --rank 2 --checkpoint X.npy").err


def test_info_describes_data(run, labelled):
    facts = run("info data.nc --json").json["variables"]["signal"]
    assert (facts["shape"], facts["dtype"], facts["missing"]) == ([6, 7, 8], "float64", 1 / 42)
    assert facts["labels"]["sample"] == list("abcdef")
    assert facts["excluded"] == {"sample": [1]}
    for fact in ("signal (taken by default)", "6x7x8", "2.38%", "leaves out 1: b"):
        assert fact in run("info data.nc").out
    several = run("info two.npz --json").json
    assert (several["default"], list(several["variables"])) == (None, ["A", "B"])
    assert run("info two.npz --name C").status == run("info absent.npz").status == 1


def test_info_describes_a_saved_model(run, labelled):
    report = run("cpd data.nc --rank 2 --json -o fit").json
    assert run("info fit --json").json.items() >= {**report, "model": "CP"}.items()
    assert "sample: a, b, c" in run("info fit").out


def test_a_saved_batch_is_summarized_but_has_no_report(run):
    batch = tc.cpd_batch(np.stack([X, 2 * X]), 1)
    batch.save("batch")
    facts = run("info batch --json").json
    assert (facts["model"], facts["shape"]) == ("CPBatch", [2, 6, 7, 8])
    assert [model["objective"] for model in facts["models"]] == [r.objective for r in batch.reports]
    assert len(run("info batch").out.splitlines()) == 3
    assert "batch holds a CPBatch" in run("report batch").err


def test_advice_is_in_terms_of_commands(run):
    Path("wide.csv").write_text("id,a,b\n" + lab.lines((f"s{k}", k, -k) for k in range(9)))
    Path("eem.csv").write_text(lab.plain(lab.water()))
    run("cpd X.npy --rank 1 -o fit.npz --checkpoint state.npz")
    for line, advice in {
        "info wide.csv": "with --modes",
        "info X.npy --modes a,b": "--modes names",
        "info eem.csv": "with 'tensorcore eem'",
        "info .": "with 'tensorcore eem'",
        "cpd fit.npz --rank 1": "with 'tensorcore info'",
        "info state.npz": "checkpoint of a fit",
    }.items():
        assert advice in run(line).err


def test_rank_prints_a_table_and_draws_it(run):
    status, out, _ = run("rank X.npy --ranks 3 -o ranks.png")
    assert status == 0
    assert "Rank 2 is the highest that the data support" in out
    assert Path("ranks.png").read_bytes().startswith(b"\x89PNG")
    found = run("rank X.npy --ranks 1-2 4 --json -o best.npz").json
    assert [row["rank"] for row in found["table"]] == [1, 2, 4]
    assert found["rank"] == tc.load_model("best.npz").rank == 2


@pytest.mark.usefixtures("undrawn")
def test_report_takes_a_saved_model_with_or_without_its_data(run):
    run("cpd X.npy --rank 2 -o fit.npz")
    alone = run("report fit.npz --json").json
    assert (alone["verdict"], alone["files"]) == ("unvalidated", {"report": "fit-report.html"})
    assert alone["core_consistency"] is None
    assert run("report fit.npz X.npy --json").json["core_consistency"] > 99
    assert "overwrite the input" in run("report fit.npz --data X.npy -o X.npy").err
    assert "--rank needs a data file" in run("report fit.npz --rank 3").err


@pytest.mark.usefixtures("undrawn")
def test_eem_goes_from_a_folder_to_files(run):
    rng = np.random.default_rng(0)
    amounts = {"=cmd": 1.0} | {f"s{k}": 1 + k / 10 for k in range(1, 12)}
    matrices = {
        name: lab.fluorescence(amount) + lab.water() + rng.normal(0, 0.05, lab.water().shape)
        for name, amount in amounts.items()
    }
    matrices["s3"] += rng.normal(0, 3, lab.water().shape)
    matrices["blank"] = lab.water()
    lab.write(Path("lab"), {f"{name}.csv": lab.plain(m) for name, m in matrices.items()})
    found = run("eem lab --ranks 2 --drop-outliers --drop s5 --no-normalize --json").json
    assert (found["rank"], found["dropped"], found["verdict"]) == (1, ["s3"], "passed")
    assert len(os.listdir("lab")) == 13
    assert sorted(found["files"].values()) == sorted(map(str, Path("lab-results").iterdir()))
    with open(found["files"]["scores"]) as stream:
        scores = dict(list(csv.reader(stream))[1:])
    assert scores.keys() == {"'=cmd", *amounts} - {"=cmd", "s3", "s5"}
    assert float(scores["s10"]) == pytest.approx(100, rel=0.01)
    assert tc.load(found["files"]["data"]).shape == tc.load_model(found["files"]["model"]).shape
    assert "Dropped as outliers: s3." in Path(found["files"]["report"]).read_text("utf-8")


def test_eem_names_flags_and_spares_other_files(run):
    lab.write(Path("lab"), {"a.txt": lab.shimadzu(lab.fluorescence())})
    assert run("eem lab").err.endswith("for each scan as --excitation\n")
    assert "--blank 'mq' is neither" in run("eem lab --excitation 250:400:10 --blank mq").err
    lab.write(Path("mine"), {"scores.csv": "mine"})
    assert "not from an earlier run" in run("eem lab -o mine").err
    assert "into the input" in run("eem lab -o lab/results").err
    assert not Path("lab-results").exists()
    message = 'pass inner_filter=False, regrid=True or rows="emission"'
    assert with_flags(message) == 'pass --no-inner-filter, --regrid or --rows "emission"'


def test_eem_does_not_call_one_real_sample_validated(run, shared_data):
    found = run("eem --json", str(shared_data / "eem" / "hitachi")).json
    assert (found["rank"], found["verdict"], found["split_half"]) == (1, "unvalidated", None)
    assert "single matrix" in found["unchecked"][0]
