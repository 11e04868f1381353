import errno
import os

import pandas as pd
import pytest

import bayesreg as br
from bayesreg.batch.store import OutputStore

pytestmark = pytest.mark.usefixtures("pool")


def list_reused(batch, **options):
    return br.run_batch(batch, **options).status.reused.tolist()


def test_rerun_reuses_all_jobs_and_writes_identical_tables(batch, pool):
    br.run_batch(batch)
    first = (batch["output"] / "summary.csv").read_bytes()
    assert list_reused(batch | {"sampler": {"cores": 2}}) == list_reused(batch, dry_run=True) == [True] * 3
    assert len(pool.tasks) == 3
    assert (batch["output"] / "summary.csv").read_bytes() == first
    assert list_reused(batch, force=True) == [False] * 3


def test_only_the_group_whose_rows_changed_is_fitted_again(batch):
    br.run_batch(batch)
    batch["data"] = batch["data"][1:].assign(unused=1).reset_index(drop=True)
    batch["data"].loc[88, "y"] += 1e-9
    assert list_reused(batch) == [False, True, False]


@pytest.mark.parametrize(
    "change",
    [
        {"sampler": {"seed": 5}},
        {"sampler": {"tune": 300}},
        {"read": {"label_case": "keep"}},
        {"models": {"line": {"formula": "y ~ x", "prior": {"kind": "normal", "sigma": 3}}}},
    ],
    ids=str,
)
def test_a_change_of_model_or_settings_fits_everything_again(batch, change):
    br.run_batch(batch)
    assert list_reused(batch | change, dry_run=True) == [False] * 3


def test_a_new_version_fits_everything_again(batch, monkeypatch):
    br.run_batch(batch)
    monkeypatch.setattr(br, "__version__", "99")
    assert list_reused(batch, dry_run=True) == [False] * 3


def test_changed_predict_rows_reuse_the_fit_and_recompute_tables(batch, tmp_path):
    br.run_batch(batch | {"predict": {"x": [1]}})
    batch |= {"predict": {"x": [2]}, "prob": 0.5}
    rerun, fresh = br.run_batch(batch), br.run_batch(batch | {"output": tmp_path / "fresh"})
    assert rerun.status.reused.all()
    pd.testing.assert_frame_equal(rerun.predictions, fresh.predictions)
    pd.testing.assert_frame_equal(rerun.summary, fresh.summary)


def test_corrupt_or_missing_fit_is_refitted(batch):
    first, second, _ = (batch["output"] / name for name in br.run_batch(batch).status.fit)
    first.write_bytes(first.read_bytes()[:1000])
    second.unlink()
    assert list_reused(batch) == [False, False, True]
    assert br.load_fit(first).n_rows == 30


def test_prune_deletes_stale_results_and_preserves_user_files(batch):
    output_directory = batch["output"]
    br.run_batch(batch | {"predict": {"x": [1]}})
    user_files = [
        output_directory / "notes.txt",
        output_directory / "fits" / "mine.nc",
        output_directory / "exact.csv",
    ]
    for file in user_files:
        file.write_text("mine")
    data = batch["data"][:60].copy()
    data.loc[0, "y"] = None
    result = br.run_batch(batch | {"data": data}, prune=True)
    assert set(pd.read_csv(output_directory / "summary.csv").store) == {"b"}
    assert not (output_directory / "predictions.csv").exists()
    assert set((output_directory / "fits").iterdir()) == {
        output_directory / result.status.fit[1],
        user_files[1],
    }
    assert [file.read_text() for file in user_files] == ["mine"] * 3


def test_a_file_that_no_run_wrote_is_not_overwritten(batch, pool):
    batch["output"].mkdir()
    (batch["output"] / "summary.csv").write_text("mine")
    with pytest.raises(br.InputError, match=r"summary\.csv was not written by a run"):
        br.run_batch(batch, force=True)
    assert (batch["output"] / "summary.csv").read_text() == "mine"
    assert not pool.tasks


def test_an_earlier_result_that_is_now_an_input_is_not_removed(batch):
    br.run_batch(batch | {"predict": {"x": [1, 2]}})
    earlier = batch["output"] / "predictions.csv"
    with pytest.raises(br.InputError, match="is an input"):
        br.run_batch(batch | {"data": earlier, "models": {"m": "mean ~ x"}})
    assert len(pd.read_csv(earlier)) == 6


def test_concurrent_run_on_the_same_directory_raises(batch):
    with OutputStore(batch["output"]).lock_directory(), pytest.raises(br.InputError, match="Another run"):
        br.run_batch(batch)
    assert br.run_batch(batch).ok


def test_full_disk_raises_and_leaves_existing_files_intact(batch, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    br.run_batch(batch)
    before = {file: file.read_bytes() for file in batch["output"].rglob("*.*") if file.is_file()}
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(br.BayesregError, match="No space left"):
        br.run_batch(batch, force=True)
    assert {file: file.read_bytes() for file in batch["output"].rglob("*.*") if file.is_file()} == before


def test_an_interrupted_run_leaves_no_stale_table_and_resumes(batch, pool, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    br.run_batch(batch)
    batch["data"].loc[0, "y"] += 1
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pool, "submit_job", raise_interrupt)
        br.run_batch(batch)
    assert not list(batch["output"].glob("*.*v"))
    assert list_reused(batch) == [False, True, True]
