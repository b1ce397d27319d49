"""Names, arguments, flags and settings that a release has had must stay.

To record new ones:  python -m tests.release.test_public_surface
"""

import importlib
import inspect
import re
from collections import defaultdict
from enum import EnumType
from pathlib import Path
from typing import get_args, get_type_hints

from typer.main import get_command

from neurosphere.cli import bench, cortex, fod

PACKAGES = "fod", "cortex", "io", "sphere", "nn", "diagnostics"
RECORD = Path(__file__).with_name("public_surface.txt")
NOT_OURS = re.compile(r"_|extra_repr|set_\w+_request")  # private, or hooks of torch and scikit-learn


def arguments(name, function):
    yield name
    for number, each in enumerate(inspect.signature(function).parameters.values()):
        if each.name != "self":
            yield f"{name}({each.name})"
            if each.kind is each.POSITIONAL_OR_KEYWORD:
                yield f"{name}({each.name}) at {number}"
            if each.default is not each.empty:
                yield f"{name}({each.name}) is optional"


def python_names():
    for package in PACKAGES:
        module = importlib.import_module(f"neurosphere.{package}")
        for name in module.__all__:
            thing, label = getattr(module, name), f"{package}.{name}"
            is_error = inspect.isclass(thing) and issubclass(thing, Exception)
            yield from [label] if is_error else arguments(label, thing)
            ours = [
                each for each in getattr(thing, "__mro__", ()) if each.__module__.startswith("neurosphere")
            ]
            for member in {member for each in ours for member in vars(each) if not NOT_OURS.match(member)}:
                found = getattr(thing, member)
                yield from (
                    arguments(f"{label}.{member}", found) if callable(found) else [f"{label}.{member}"]
                )
            yield from (f"{label}.{name}" for each in ours for name in attributes(each))


def attributes(kind):
    """Those that a class declares, or gives its instances."""
    assigned = re.findall(r"self\.(\w+)(?=(?:, self\.\w+)*(?:: [^=\n]+)? = )", inspect.getsource(kind))
    return {name for name in [*inspect.get_annotations(kind), *assigned] if not NOT_OURS.match(name)} | (
        {"__getitem__", "__len__"} & set(vars(kind))
    )


def keys(hint):
    return getattr(hint, "model_fields", None) or [key for part in get_args(hint) for key in keys(part)]


def settings():
    for task in "fod", "cortex":
        config = importlib.import_module(f"neurosphere.{task}.networks.config")
        recipes = [config.Recipe, *([config.UNetRecipe] if task == "cortex" else [])]
        for table, field in (item for recipe in recipes for item in recipe.model_fields.items()):
            yield from (f"{task} recipe {table}.{key}" for key in keys(field.annotation))
    for name in bench.Name:
        setup = importlib.import_module(f"neurosphere.benchmarks.{name}").Setup
        yield from (f"neurosphere-bench {name} --set {key}" for key in setup.model_fields)


def choices(hint):
    if isinstance(hint, EnumType):
        return [each.value for each in hint]
    return [choice for part in get_args(hint) for choice in choices(part)]


def flags():
    for program in fod, cortex, bench:
        top = get_command(program.app)
        for name, command in getattr(top, "commands", {"": top}).items():
            label = f"neurosphere-{program.__name__.split('.')[-1]} {name}".strip()
            hints = defaultdict(tuple, get_type_hints(command.callback))
            for number, each in enumerate(command.params):
                for flag in each.opts if each.param_type_name == "option" else [f"argument {number}"]:
                    yield f"{label} {flag}"
                    yield from (f"{label} {flag} {choice}" for choice in choices(hints[each.name]))


def surface():
    return {*python_names(), *flags(), *settings()}


def test_nothing_that_was_released_is_gone():
    recorded = set(RECORD.read_text(encoding="utf-8").splitlines())
    assert len(recorded) > 500
    assert sorted(recorded - surface()) == []


if __name__ == "__main__":
    known = RECORD.read_text(encoding="utf-8").splitlines() if RECORD.exists() else []
    RECORD.write_text("\n".join(sorted({*known, *surface()})) + "\n", encoding="utf-8")
