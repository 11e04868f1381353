import io
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import bayesreg as br
from bayesreg.cli.commands import app


@pytest.fixture(autouse=True)
def line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = np.arange(1.0, 21)
    frame = pd.DataFrame({"x": x, "y": 1 - 2 * x + 0.5 * (-1) ** x})
    frame.to_csv("line.csv", index=False)
    return frame


def run_cli(*arguments, status=0):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def reject_constant(constant):
    raise AssertionError(f"{constant} is not JSON")


def fit_to_json(*arguments):
    return json.loads(
        run_cli("fit", *arguments, "--seed", "1", "--json").stdout, parse_constant=reject_constant
    )


def test_json_equals_the_python_summary(line):
    assert fit_to_json("line.csv", "y ~ x") == br.fit("y ~ x", line, seed=1).summary().to_dict("index")


def test_json_has_null_for_non_finite_values():
    assert fit_to_json("line.csv", "y ~ x", "--prior", "spike_slab")["sigma"]["inclusion"] is None


def test_the_table_goes_to_stdout_and_messages_to_stderr():
    result = run_cli("fit", "line.csv", "y ~ x", "--seed", "1", "--draws", "100")
    assert [row.split()[0] for row in result.stdout.splitlines()] == ["mean", "Intercept", "x", "sigma"]
    assert result.stderr.count("Warning:") == 1
    assert "20 rows" in result.stderr


def test_options_override_the_model_file(line, tmp_path):
    br.Model("a ~ b", prior="flat", intercept_prior={"kind": "normal", "sigma": 9}).to_yaml("m.yaml")
    actual = fit_to_json(
        "line.csv", "y ~ x", "--model", "m.yaml", "--prior", "{kind: normal, mu: 5, sigma: 1e-4}"
    )
    assert actual["x"]["mean"] == pytest.approx(5, abs=1e-3)


def test_reading_options_reach_the_reader(line):
    line.rename(columns={"x": "é"}).to_csv("eu.csv", sep=";", decimal=",", encoding="cp1252", index=False)
    assert "encoding" in run_cli("fit", "eu.csv", "y ~ é", status=2).stderr
    assert (
        fit_to_json("eu.csv", "y ~ é", "--encoding", "cp1252")["é"] == fit_to_json("line.csv", "y ~ x")["x"]
    )


def test_missing_rows_are_refused_or_counted(line):
    line.assign(y=line.y.where(line.x > 2)).to_csv("gaps.csv", index=False)
    assert "'y' has 2" in run_cli("fit", "gaps.csv", "y ~ x", status=2).stderr
    assert "18 rows" in run_cli("fit", "gaps.csv", "y ~ x", "--missing", "drop").stderr


def test_a_streamed_fit_agrees_with_one_in_memory():
    whole, streamed = (fit_to_json("line.csv", "y ~ x", flag)["x"] for flag in ("--no-stream", "--stream"))
    assert streamed["mean"] == pytest.approx(whole["mean"], abs=5 * whole["mcse_mean"])


def test_compare_exact_prints_its_verdict_and_keeps_json_valid(line):
    verdict = br.compare_exact(br.fit("y ~ x", line, seed=1)).verdict
    assert verdict in run_cli("fit", "line.csv", "y ~ x", "--seed", "1", "--compare-exact").stdout
    assert "x" in fit_to_json("line.csv", "y ~ x", "--compare-exact")


def test_a_fit_is_written_and_predicts(tmp_path):
    run_cli("fit", "line.csv", "y ~ x", "--seed", "1", "--out", "out")
    assert {file.name for file in (tmp_path / "out").iterdir()} == {"fit.nc", "summary.csv", "report.html"}
    assert pd.read_csv("out/summary.csv").parameter.tolist() == ["Intercept", "x", "sigma"]
    (tmp_path / "new.csv").write_text("id,x,=note\n007,-1,=1+1\n008,30,@a\n")
    text = run_cli("predict", "out/fit.nc", "new.csv").stdout
    assert text.startswith("id,x,'=note,mean,")
    assert "\n007,-1,'=1+1," in text
    actual, expected = pd.read_csv(io.StringIO(text)), br.load_fit("out/fit.nc").predict({"x": [-1, 30]})
    pd.testing.assert_frame_equal(actual[expected.columns], expected)
    assert not run_cli("predict", "out/fit.nc", "new.csv", "--out", "p.csv").stdout
    assert (tmp_path / "p.csv").read_text() == text
    assert "is an input" in run_cli("predict", "out/fit.nc", "new.csv", "--out", "new.csv", status=2).stderr


def test_untrusted_draws_exit_1_and_are_not_saved_as_a_fit(tmp_path):
    result = run_cli("fit", "line.csv", "y ~ x", "--seed=1", "--draws=6", "--tune=1", "--out=out", status=1)
    assert not result.stdout
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["untrusted.nc"]


def test_names_are_never_markup_or_terminal_escapes(line):
    levels = ["a", "[bold]b[/bold]", "\x1b[31mc", "[/d]"]
    line.assign(g=np.repeat(levels, 5)).to_csv("odd.csv", index=False)
    output = run_cli("fit", "odd.csv", "y ~ x + g", "--seed", "1").output
    error_output = run_cli("fit", "line.csv", "y ~ x", "--model", "[/a]\x1b[2J", status=2).output
    assert "\x1b" not in output + error_output
    assert "[bold]b[/bold]" in output
    assert r"[/a]\x1b[2J" in error_output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "line.csv"], "Give a formula"),
        (["fit", "absent.csv", "y ~ x"], "absent.csv"),
        (["fit", "line.csv", "y ~ xx"], "Did you mean 'x'"),
        (["fit", "line.csv", "y ~ x", "--prior", "laplce"], "Did you mean 'laplace'"),
        (["fit", "line.csv", "y ~ x", "--prior", "{kind: normal"], "--prior, line 1"),
        (["fit", "line.csv", "y ~ x", "--likelihood", "poisson"], "whole number"),
        (["fit", "line.csv", "y ~ x", "--seed", "-1"], "seed"),
        (["fit", "line.csv", "y ~ x", "--prob", "94"], "prob"),
        (["fit", "line.csv", "y ~ x", "--decimal", "x"], "decimal"),
        (["fit", "line.csv", "y ~ x", "--out", "line.csv"], "Choose another --out"),
        (["predict", "line.csv", "line.csv"], "not a saved fit"),
        (["predict", "fit.nc", "line.csv", "--out", "p.parquet"], "written as CSV"),
        (["run", "absent.yaml"], "absent.yaml"),
        (["run", "line.csv"], "Expected a batch's fields"),
        (["refit"], "No such command"),
    ],
)
def test_bad_input_exits_2_with_its_cause(arguments, message):
    result = run_cli(*arguments, status=2)
    assert message in result.stderr
    assert not result.stdout


def test_run_lists_its_jobs_and_exits_1_if_one_fails(tmp_path):
    models = "models: {line: y ~ x, counts: {formula: y ~ x, likelihood: poisson}}"
    (tmp_path / "b.yaml").write_text(f"data: line.csv\noutput: out\nloo: false\n{models}")
    assert run_cli("run", "b.yaml", "--dry-run").stdout.count("pending") == 2
    result = run_cli("run", "b.yaml", "--workers", "1", status=1)
    assert result.stdout.startswith("2 jobs: 1 failed, 1 ok.")
    assert "Failed: counts: Under the poisson likelihood" in result.stderr


def test_version_and_schema():
    assert run_cli("--version").stdout == f"bayesreg {br.__version__}\n"
    assert "models" in json.loads(run_cli("schema").stdout)["properties"]
    assert "formula" in json.loads(run_cli("schema", "model").stdout)["properties"]


@pytest.mark.parametrize(("arguments", "status"), [(["--help"], 0), (["run", "b.yaml"], 2)])
def test_help_and_config_errors_skip_slow_imports(tmp_path, arguments, status):
    (tmp_path / "b.yaml").write_text(
        "data: line.csv\noutput: out\nmodels: {m: {formula: y ~ x, prior: nrmal}}"
    )
    command = [sys.executable, "-X", "importtime", "-m", "bayesreg", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    imported = {row.rpartition("|")[2].strip() for row in result.stderr.splitlines()}
    assert result.returncode == status
    assert "typer" in imported
    assert not imported & {"pandas", "scipy", "rich", "loky", "numba"}


def test_truncated_fit_file_exits_2(tmp_path):
    fixtures = Path(__file__).with_name("fixtures")
    (truncated := tmp_path / "cut.nc").write_bytes((fixtures / "format_1.nc").read_bytes()[:3000])
    command = [sys.executable, "-m", "bayesreg", "predict", truncated, fixtures / "format_1.csv"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (process.returncode, "cut short" in process.stderr) == (2, True)


def test_verification_sets_the_exit_status():
    result = run_cli("fit", "line.csv", "y ~ x", "--seed", "1", "--verify", "--json")
    assert "The draws agree" in result.stderr
    assert json.loads(result.stdout)
    fit = br.fit("y ~ x", "line.csv", seed=1)
    fit.save("correct.nc")
    assert "The draws agree" in run_cli("verify", "correct.nc").stdout
    values = {**fit.draws.values, "sigma": 1.2 * fit.draws.values["sigma"]}
    replace(fit, draws=replace(fit.draws, values=values)).save("faulty.nc")
    assert "DISAGREE" in run_cli("verify", "faulty.nc", status=1).stdout
    run_cli("verify", "missing.nc", status=2)
