"""Each public function, class and method documents its parameters and result, with the shapes of arrays."""

import dataclasses
import importlib
import inspect
import re

import pytest
from numpydoc.docscrape import NumpyDocString

PACKAGES = "fod", "cortex", "connectome", "io", "sphere", "nn", "diagnostics"
NOT_OURS = re.compile(r"_|extra_repr|set_\w+_request")  # private, or hooks of torch and scikit-learn
ARRAY = re.compile(r"\b(ndarray|array_like|Tensor)\b")
FROM_PAPERS = {
    "nn": "GSNO GreenOperator EquivariantOperator InvariantOperator AnisotropicOperator FusedOperator "
    "IntegralOperator HerglotzEncoding HerglotzNet Siren SphericalSiren",
    "diagnostics": "FrequencyMonitor ShallowReluNetwork relu_coefficients",
}


def public(package):
    module = importlib.import_module(f"neurosphere.{package}")
    for name in module.__all__:
        yield name, (thing := getattr(module, name))
        ours = [each for each in getattr(thing, "__mro__", ()) if each.__module__.startswith("neurosphere")]
        for member in sorted({member for each in ours for member in vars(each)}):
            if not NOT_OURS.match(member) and inspect.isroutine(found := getattr(thing, member)):
                yield f"{name}.{member}", found


def faults(thing):
    parsed = NumpyDocString(inspect.getdoc(thing) or "")
    if not any(parsed["Summary"]):
        yield "no summary"
        return
    if not callable(thing) or (inspect.isclass(thing) and issubclass(thing, Exception)):
        return
    if inspect.isclass(thing) and re.match(r"What `[\w.]+` returns", parsed["Summary"][0]):
        return  # users do not build these
    signature, entries = inspect.signature(thing), parsed["Parameters"]
    expected = {name for name in signature.parameters if not re.match("_|self$", name)}
    named = {name.strip("* ") for entry in entries for name in entry.name.split(",")}
    if dataclasses.is_dataclass(thing):
        named |= expected & {name.strip() for each in parsed["Attributes"] for name in each.name.split(",")}
    yield from (f"{name} is in only one of the signature and Parameters" for name in sorted(expected ^ named))
    results = parsed["Returns"] + parsed["Yields"]
    if not (results or inspect.isclass(thing) or signature.return_annotation in (None, "None")):
        yield "no Returns"
    for entry in entries + results:
        if not entry.type:
            yield f"{entry.name} has no type"
        elif ARRAY.search(entry.type) and "shape" not in " ".join([entry.type, *entry.desc]):
            yield f"{entry.name or 'the result'} has no shape"


@pytest.mark.parametrize("package", PACKAGES)
def test_parameters_and_results_are_documented(package):
    assert [f"{name}: {fault}" for name, thing in public(package) for fault in faults(thing)] == []


@pytest.mark.parametrize("package", FROM_PAPERS)
def test_methods_from_papers_cite_them(package):
    things = dict(public(package))
    names = FROM_PAPERS[package].split()
    assert [name for name in names if not NumpyDocString(inspect.getdoc(things[name]))["References"]] == []


def test_each_kind_of_omission_is_found():
    def careless(values, forgotten) -> float:
        """Sum.

        Parameters
        ----------
        values : ndarray
        """

    assert [fault.split()[0] for fault in faults(careless)] == ["forgotten", "no", "values"]
