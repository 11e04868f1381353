"""The stored schema, and fits that earlier releases saved (see tests/fixtures/make_saved_fits.py)."""

import dataclasses
import json
import zipfile
from pathlib import Path
from types import SimpleNamespace

import h5py
import pandas as pd
import pytest
from pydantic import Field

import bayesreg as br
from bayesreg.design import schema as encoder_schema
from bayesreg.design.frames import serialize_frame
from bayesreg.design.request import Request
from bayesreg.design.terms.roles import TimeGrid
from bayesreg.design.variables import DataVariable
from bayesreg.resolve import resolved
from bayesreg.results.storage import schema

FIXTURES = Path(__file__).parents[1] / "fixtures"
ARCHIVES = {version: zipfile.Path(FIXTURES / f"format_{version}.zip") for version in (1, 2)}
SAVED_FITS = [
    (version, member.stem) for version, archive in ARCHIVES.items() for member in archive.glob("*.nc")
]
# The changelog lists these changes to `log_likelihood` since format 1: rows are repeated by their weights,
# sparse groups are integrated out, and ar1 conditions on earlier rows only.
CHANGED_LOG_LIKELIHOODS = {(1, "transforms"), (1, "gamma"), (1, "poisson"), (1, "ar1")}

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.ConvergenceWarning")


def load_archived_fit(version, name, directory):
    path = directory / "released.nc"
    path.write_bytes((ARCHIVES[version] / f"{name}.nc").read_bytes())
    return br.load_fit(path)


def compute_log_likelihood(fit):
    (pointwise,) = fit.to_idata(log_likelihood=True).log_likelihood.data_vars.values()
    return pd.DataFrame({"mean": pointwise.mean(("chain", "draw"))})


@pytest.mark.parametrize(("version", "name"), SAVED_FITS)
def test_released_fit_gives_its_original_outputs(version, name, tmp_path):
    fit = load_archived_fit(version, name, tmp_path)
    expected = json.loads((ARCHIVES[version] / f"{name}.json").read_text())
    new = pd.read_csv((ARCHIVES[version] / "new.csv").open("rb"))
    outputs = {
        "summary": fit.summary,
        "predict": lambda: fit.predict(new),
        "fitted": fit.predict,
        "prior_table": lambda: fit.prior_table,
        "group_effects": lambda: fit.group_effects().reset_index(),
        "log_likelihood": lambda: compute_log_likelihood(fit),
    }
    assert (fit.n_rows, fit.n_dropped) == (expected["n_rows"], expected["n_dropped"])
    if (version, name) in CHANGED_LOG_LIKELIHOODS:
        del expected["tables"]["log_likelihood"]
    for output, table in expected["tables"].items():
        actual = outputs[output]()[table["columns"]]
        pd.testing.assert_frame_equal(
            actual, pd.DataFrame(**table), check_dtype=False, check_names=False, rtol=1e-9, obj=output
        )

    fit.save(tmp_path / "migrated.nc")
    migrated = br.load_fit(tmp_path / "migrated.nc")
    assert (migrated.resolved, migrated.settings, migrated.notes) == (fit.resolved, fit.settings, fit.notes)
    assert migrated.draws.unadjusted.keys() == fit.draws.unadjusted.keys()
    pd.testing.assert_frame_equal(migrated.predict(new), fit.predict(new), check_exact=True)


def list_schemas():
    return {
        name: item
        for module in (encoder_schema, schema)
        for name, item in vars(module).items()
        if isinstance(item, type) and issubclass(item, encoder_schema.Schema) and item.model_fields
    }


def list_stored_keys(directory):
    """Return the keys and defaults of the schemas, and the keys that saved files have outside them."""
    keys = {
        name: {
            field.alias or attribute: "required" if field.is_required() else json.dumps(field.default)
            for attribute, field in item.model_fields.items()
        }
        for name, item in list_schemas().items()
    }
    other_keys = set()
    for name in ("transforms", "splines", "quantile", "streamed", "spike_slab"):
        load_archived_fit(2, name, directory).save(directory / "fit.nc")
        with h5py.File(directory / "fit.nc") as file:
            header = json.loads(file.attrs["bayesreg"])
            other_keys.update(f"attribute/{key}" for key in file.attrs)
            other_keys.update(f"{group}/{array}" for group in file for array in file[group])
        other_keys.update(f"state/{key}" for state in header["encoder"]["states"].values() for key in state)
    times = pd.date_range("2020-01-01", periods=1, tz="UTC")
    frame = pd.DataFrame(
        {"x": [1.0], "time": times, "period": pd.period_range("2020", periods=1), "label": ["a"]}
    )
    for column in serialize_frame(frame.assign(category=pd.Categorical(["a"])))[1]["columns"]:
        other_keys.update(f"frame/{column['type']}/{key}" for key in column)
    return keys | {"other": sorted(other_keys)}


def test_stored_keys_change_only_with_a_new_format_version(tmp_path):
    """If this fails, increase FORMAT_VERSION, migrate in `parse_header`, and add a new file of keys."""
    expected = json.loads((FIXTURES / f"format_{schema.FORMAT_VERSION}_keys.json").read_text())
    assert list_stored_keys(tmp_path) == expected


@pytest.mark.parametrize(
    ("stored", "record"),
    [
        (schema.ResolvedSchema, resolved.Resolved),
        (schema.PredictorSchema, resolved.PredictorPrior),
        (schema.BlockSchema, resolved.BlockPrior),
        (schema.GroupSchema, resolved.GroupPrior),
        (encoder_schema.RequestSchema, Request),
        (encoder_schema.VariableSchema, DataVariable),
        (encoder_schema.TimeGridSchema, TimeGrid),
    ],
)
def test_schema_stores_every_field_of_its_record(stored, record):
    fields = record.__dataclass_fields__ if dataclasses.is_dataclass(record) else record.model_fields
    assert stored.model_fields.keys() == fields.keys()


def test_alias_keeps_the_stored_key_of_a_renamed_attribute():
    class RenamedSchema(encoder_schema.Schema):
        tolerance: float = Field(alias="slack")

    assert RenamedSchema.dump_record(SimpleNamespace(tolerance=0.5)) == {"slack": 0.5}
    assert RenamedSchema.parse_fields({"slack": 0.5}) == {"tolerance": 0.5}
