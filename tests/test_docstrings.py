"""Each public function, class and method has an explicit signature and a docstring whose examples run."""

import doctest
import inspect
import re
from annotationlib import Format
from pathlib import Path

import pytest
from matplotlib import pyplot

import bayesreg as br
import bayesreg.sklearn
from bayesreg.plots.description import DisplayMixin
from bayesreg.records import Record, TaggedRecord

API_PAGE = (Path(__file__).parents[1] / "docs" / "api.md").read_text(encoding="utf-8")
DOCUMENTED_NAMES = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`", API_PAGE))))


def is_defined_in_package(value):
    is_definition = inspect.isclass(value) or inspect.isfunction(value)
    return is_definition and value.__module__.partition(".")[0] == "bayesreg"


def iter_subclasses(base):
    for subclass in base.__subclasses__():
        yield subclass
        yield from iter_subclasses(subclass)


def iter_members(owner):
    """Yield the function behind each public method or property of `owner`, and whether it is a method."""
    for name, member in inspect.getmembers_static(owner):
        getter = getattr(member, "fget", None) or getattr(member, "func", None)
        function = getter or getattr(member, "__func__", member)
        if not name.startswith("_") and inspect.isfunction(function):
            yield function, getter is None


def index_by_name(values):
    return {f"{item.__module__}.{item.__qualname__}": item for item in filter(is_defined_in_package, values)}


def collect_api():
    """Return the objects that must have examples, and all those whose examples must run, by name."""
    required = [getattr(br, name) for name in br.__all__]  # also imports the result classes
    optional = []
    for module in (br.priors, br.likelihoods, br.noise, br.datasets, bayesreg.sklearn):
        for name in getattr(module, "__all__", vars(module)):
            value = getattr(module, name)
            if not name.startswith("_") and getattr(value, "__module__", "").startswith(module.__name__):
                (required if name in DOCUMENTED_NAMES else optional).append(value)
    for owner in (
        br.Model,
        bayesreg.sklearn.BayesianRegressor,
        bayesreg.sklearn.BayesianClassifier,
        *iter_subclasses(DisplayMixin),
    ):
        optional.append(owner)
        for function, is_method in iter_members(owner):
            (required if is_method and function.__name__ in DOCUMENTED_NAMES else optional).append(function)
    return index_by_name(required), index_by_name(required + optional)


REQUIRED, PUBLIC = collect_api()
EXAMPLES = {name: value for name, value in PUBLIC.items() if ">>>" in (value.__doc__ or "")}


def list_parameters(value):
    """Return the parameters that a user passes. Users do not construct results, errors or protocols."""
    if inspect.isclass(value) and (
        issubclass(value, DisplayMixin | Exception) or getattr(value, "_is_protocol", False)
    ):
        return []
    parameters = inspect.signature(value, annotation_format=Format.STRING).parameters.values()
    return [parameter for parameter in parameters if parameter.name not in ("self", "cls")]


def parse_documented_arguments(docstring):
    """Return the names before a colon in `Args` and `Attributes`. One entry may list several."""
    sections = re.findall(r"^(?:Args|Attributes):\n((?: .*\n?|\n)+)", docstring, re.MULTILINE)
    entries = re.findall(r"^ {4}(\*?\w+(?:,\s+\w+)*)(?: \(.*?\))?:", "".join(sections), re.MULTILINE)
    return set(re.findall(r"\w+", " ".join(entries)))


def test_discovery_finds_functions_records_and_methods():
    expected = [br.fit, br.Model, br.priors.Normal, br.likelihoods.Poisson, br.noise.AR1, br.datasets.load]
    expected += [br.Fit.predict, br.Fit.plot_band, br.Exact.update, bayesreg.sklearn.BayesianRegressor.fit]
    assert [value for value in expected if value not in REQUIRED.values()] == []


@pytest.mark.parametrize("name", REQUIRED)
def test_docstring_has_an_example(name):
    assert name in EXAMPLES


@pytest.mark.parametrize("name", REQUIRED)
def test_docstring_documents_every_argument(name):
    documented = parse_documented_arguments(inspect.getdoc(REQUIRED[name]) or "")
    assert {parameter.name for parameter in list_parameters(REQUIRED[name])} - documented == set()


@pytest.mark.parametrize("name", REQUIRED)
def test_signature_has_no_variadic_keywords(name):
    value = REQUIRED[name]
    parameters = list_parameters(value)
    assert [parameter.name for parameter in parameters if parameter.kind is parameter.VAR_KEYWORD] == []
    if inspect.isclass(value) and issubclass(value, Record):
        assert [parameter.name for parameter in parameters] == list(value.model_fields)


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        TaggedRecord, "_registered", list(TaggedRecord._registered)
    )  # an example may define a prior
    example = doctest.DocTestParser().get_doctest(
        EXAMPLES[name].__doc__, {"__name__": "example"}, name, name, 0
    )
    runner, report = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS), []
    try:
        result = runner.run(example, out=report.append)
    finally:
        pyplot.close("all")
    assert not result.failed, "".join(report)
