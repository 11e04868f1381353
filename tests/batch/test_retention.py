"""Retention across runs of saved fits, file permissions and symbolic links."""

import errno
import fcntl
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import bayesreg as br
from bayesreg.batch.store import OutputStore
from bayesreg.cli.commands import app

pytestmark = pytest.mark.usefixtures("pool")


def read_fits(output_directory):
    return {path: path.read_bytes() for path in output_directory.rglob("*.nc")}


@pytest.mark.parametrize(
    ("change", "unused_count"),
    [
        (lambda data: {"data": data[:30]}, 2),
        (lambda data: {"models": {"other": "y ~ x"}}, 3),
        (lambda data: {"by": None}, 3),
        (lambda data: {"data": data.assign(y=data.y.where(data.index > 0))}, 1),
    ],
    ids=["truncated data", "other models", "no groups", "a job fails"],
)
def test_unused_fits_are_excluded_from_tables_and_retained_until_pruned(batch, change, unused_count):
    br.run_batch(batch)
    before, changed = read_fits(batch["output"]), batch | change(batch["data"])
    result = br.run_batch(changed)
    used = {result.output / name for name in result.status.fit if name}
    assert before.items() <= read_fits(result.output).items()
    assert len(pd.read_csv(result.output / "summary.csv")) == 3 * len(used)
    assert f"no job needs: {unused_count}." in result.notes[0]
    br.run_batch(changed, prune=True, dry_run=True)
    assert br.run_batch(batch, dry_run=True).status.reused.all()
    br.run_batch(changed, prune=True)
    assert read_fits(result.output).keys() == used


def test_superseded_fit_is_retained_and_restored(batch):
    first = br.run_batch(batch)
    before = read_fits(batch["output"])
    result = br.run_batch(batch | {"data": batch["data"][:80]})
    assert br.load_fit(result.output / first.status.fit[2]).n_rows == 20
    assert set(before.values()) < set(read_fits(result.output).values())
    assert "superseded: 1." in result.notes[0]
    restored = br.run_batch(batch)
    assert restored.status.reused.all()
    pd.testing.assert_frame_equal(restored.summary, first.summary)
    assert len(read_fits(result.output)) == 4
    br.run_batch(batch, prune=True)
    assert read_fits(result.output) == before


def test_permissions_and_links_survive_a_run_on_other_data(batch, tmp_path):
    output_directory = batch["output"]
    get_fit_path = output_directory / br.run_batch(batch).status.fit[0]
    private = [get_fit_path, output_directory / "index.html", output_directory / "status.csv"]
    for path in private:
        path.chmod(0o600)
    link = output_directory / "summary.csv"
    link.rename(tmp_path / "shared.csv")
    link.symlink_to("../shared.csv")
    br.run_batch(batch | {"data": batch["data"][1:60]})
    (superseded,) = output_directory.glob("fits/superseded/*.nc")
    assert {stat.S_IMODE(path.stat().st_mode) for path in (*private, superseded)} == {0o600}
    assert link.is_symlink()
    assert set(pd.read_csv(tmp_path / "shared.csv").store) == {"a", "b"}


def test_soft_lock_excludes_other_runs_and_recovers_from_a_stale_lock(batch, monkeypatch):
    def raise_no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", raise_no_locks)
    with OutputStore(batch["output"]).lock_directory(), pytest.raises(br.InputError, match="Another run"):
        br.run_batch(batch)
    script = (
        "import filelock, os, sys; lock = filelock.SoftFileLock(sys.argv[1]); lock.acquire(); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script, batch["output"] / ".bayesreg" / "soft_lock"], check=True)
    assert br.run_batch(batch).ok


def test_a_directory_from_the_first_release_resumes_and_loses_nothing(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "batch_format_1", tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr(
        "bayesreg.batch.execution.fit_prepared", lambda *_: pytest.raise_no_locks("fitted again")
    )
    config, output_directory = tmp_path / "batch.yaml", tmp_path / "out"
    fits, summary = read_fits(output_directory), pd.read_csv(output_directory / "summary.csv")
    result = br.run_batch(config)
    assert result.ok, result.format_problems()
    assert result.status.reused.tolist() == [True] * 4
    assert read_fits(output_directory) == fits
    assert result.summary.parameter.tolist() == summary.parameter.tolist()
    np.testing.assert_allclose(result.summary[["mean", "sd"]], summary[["mean", "sd"]])
    assert len(result.comparison) == 4
    assert result.predictions["mean"].between(19, 26).all()  # its stored table had log(y), near 3

    config.write_text(config.read_text().replace("  logged: log(y) ~ x\n", ""))
    assert "no job needs: 2." in CliRunner().invoke(app, ["run", str(config)]).stderr
    assert read_fits(output_directory) == fits
    assert CliRunner().invoke(app, ["run", str(config), "--prune"]).exit_code == 0
    assert len(read_fits(output_directory)) == 2
