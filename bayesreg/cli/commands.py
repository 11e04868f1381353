"""The commands and their options."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import bayesreg
from bayesreg.cli.read_options import with_read_options
from bayesreg.cli.terminal import FAILED, print_message, print_result, report_errors
from bayesreg.errors import InputError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

Prob = Annotated[float, Option(metavar="P", help="The probability inside each interval.")]
Seed = Annotated[int | None, Option(metavar="N", help="The random seed, for reproducible draws.")]
Progress = Annotated[bool | None, Option(help="Show progress. Default: only in a terminal.")]


def _show_version(requested: bool) -> None:
    if requested:
        print_result(f"bayesreg {bayesreg.__version__}")
        raise typer.Exit


@app.callback()
def _handle_global_options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Bayesian regression. Exit status: 0 success, 1 a fit failed, 2 invalid input."""


@app.command()
@with_read_options
def fit(
    data: Annotated[str, Argument(help="A CSV, TSV, Parquet or Excel file, or a directory or glob of them.")],
    formula: Annotated[str | None, Argument(help='Such as "y ~ x". It overrides that of --model.')] = None,
    *,
    model: Annotated[Path | None, Option(metavar="FILE", help="A model file.")] = None,
    prior: Annotated[
        str | None, Option(metavar="KIND", help="The slopes' prior: laplace, '{kind: laplace, b: 1}'.")
    ] = None,
    likelihood: Annotated[
        str | None, Option(metavar="KIND", help="Such as poisson or '{kind: binomial, trials: n}'.")
    ] = None,
    weights: Annotated[
        str | None, Option(metavar="COLUMN", help="Row counts, or weights of the kind --weight-kind.")
    ] = None,
    weight_kind: Annotated[
        Literal["frequency", "precision", "survey"] | None, Option(help="How to interpret --weights.")
    ] = None,
    missing: Annotated[Literal["error", "drop"] | None, Option(help="How to handle missing values.")] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The directory for fit.nc, summary.csv and report.html.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON: {parameter: {column: value}}.")] = False,
    compare_exact: Annotated[bool, Option("--compare-exact", help="Compare with the closed form.")] = False,
    verify: Annotated[bool, Option("--verify", help="Test the draws independently of the sampler.")] = False,
    prob: Prob = 0.94,
    seed: Seed = None,
    draws: Annotated[int | None, Option(help="Draws in each chain. By default, as many as needed.")] = None,
    tune: Annotated[int | None, Option(help="Warm-up draws in each chain.")] = None,
    chains: Annotated[int, Option(help="Independent chains.")] = 4,
    cores: Annotated[int | None, Option(help="Chains that run at once.")] = None,
    max_seconds: Annotated[float | None, Option(help="The sampling timeout in seconds.")] = None,
    target_accept: Annotated[float | None, Option(help="The sampler's target acceptance rate.")] = None,
    progress: Progress = None,
    stream: Annotated[bool | None, Option(help="Read in blocks. Default: for large data.")] = None,
    read: dict[str, Any],
) -> None:
    """Fit one model to a table, and print the summary."""
    from bayesreg.settings import Settings

    with report_errors():
        if weight_kind and not weights:
            raise InputError("--weight-kind requires --weights, the column's name.")
        weight_spec = {"column": weights, "kind": weight_kind} if weight_kind else weights
        spec = _build_model(
            model, formula=formula, prior=prior, likelihood=likelihood, weights=weight_spec, missing=missing
        )
        limits = {"draws": draws, "tune": tune, "chains": chains, "cores": cores, "max_seconds": max_seconds}
        settings = Settings(seed=seed, target_accept=target_accept, progress=progress, **limits)
        from bayesreg.analysis.intervals import check_prob
        from bayesreg.cli.single_fit import fit_model, report_fit

        check_prob(prob)
        result = fit_model(spec, data, out, settings, read=read, stream=stream)
        report_fit(result, prob, as_json, out)
        is_ok = True
        for name in ["verify_posterior"] * verify + ["compare_exact"] * compare_exact:
            check = getattr(bayesreg, name)(result)
            (print_message if as_json else print_result)(f"\n{check}")
            is_ok &= check.ok
        if not is_ok:
            raise typer.Exit(FAILED)


def _build_model(file: Path | None, **options: Any) -> bayesreg.Model:
    from bayesreg.io.yaml_text import parse_yaml

    fields: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    for name in ("prior", "likelihood"):
        if ":" in fields.get(name, ""):
            fields[name] = parse_yaml(fields[name], Path(f"--{name}")).data
    if file is None and "formula" not in fields:
        raise InputError('Give a formula, such as "y ~ x", or a model file with --model.')
    return bayesreg.Model(**fields) if file is None else bayesreg.load_model(file, **fields)


@app.command()
def run(
    config: Annotated[Path, Argument(help="A batch file.")],
    workers: Annotated[
        int | None, Option(metavar="N", help="Processes on this machine. At most one for each core.")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run the jobs on this Dask scheduler's workers.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Validate the batch and list the jobs.")] = False,
    force: Annotated[bool, Option("--force", help="Refit all jobs, ignoring saved fits.")] = False,
    prune: Annotated[bool, Option("--prune", help="Delete the saved fits that no job needs.")] = False,
    progress: Annotated[bool, Option(help="Show progress.")] = True,
) -> None:
    """Fit each model of a batch file to each group. A repeated run reuses the finished jobs."""
    with report_errors():
        result = bayesreg.run_batch(
            config,
            workers=workers,
            scheduler=scheduler,
            dry_run=dry_run,
            force=force,
            prune=prune,
            progress=progress,
        )
        if dry_run:
            print_result(result.status.drop(columns=["message", "fit"]).to_string(index=False, na_rep=""))
        for line in (*result.notes, *result.format_problems()):
            print_message(line)
        print_result(result.verdict if dry_run else f"{result.verdict} See {result.output / 'index.html'}")
        if not result.ok:
            raise typer.Exit(FAILED)


@app.command()
@with_read_options
def predict(
    fit: Annotated[Path, Argument(help="A saved fit, such as fit.nc.")],
    new_data: Annotated[str, Argument(help="The rows to predict.")],
    *,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write the CSV to this file.")] = None,
    prob: Prob = 0.94,
    seed: Seed = None,
    scale: Annotated[
        Literal["formula", "data"], Option(help="With data, invert a response transform such as log(y).")
    ] = "formula",
    groups: Annotated[
        Literal["fitted", "population"], Option(help="With population, omit the group effects.")
    ] = "fitted",
    read: dict[str, Any],
) -> None:
    """Print new rows with their predictions, as CSV."""
    with report_errors():
        from bayesreg.cli.single_fit import predict_csv

        predict_csv(fit, new_data, out, read, prob=prob, seed=seed, scale=scale, groups=groups)


@app.command("verify")
def verify_fit(
    fit: Annotated[Path, Argument(help="A saved fit, such as fit.nc.")], seed: Seed = None
) -> None:
    """Test a saved fit's draws independently of the sampler."""
    with report_errors():
        verification = bayesreg.verify_posterior(bayesreg.load_fit(fit), seed=seed)
        print_result(str(verification))
        if not verification.ok:
            raise typer.Exit(FAILED)


@app.command()
def schema(
    of: Annotated[Literal["batch", "model"], Argument(metavar="[batch|model]", help="File type.")] = "batch",
) -> None:
    """Print the JSON Schema of a batch file or a model file, for editors."""
    from bayesreg.batch.schema import build_json_schema

    print_result(json.dumps(build_json_schema(of), indent=1))
