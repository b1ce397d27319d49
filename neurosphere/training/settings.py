"""Recipes: TOML files checked against a schema."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Discriminator, Field, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from neurosphere.errors import suggest
from neurosphere.io.files import reading

Branches = Annotated[tuple[Literal["equivariant", "invariant", "anisotropic"], ...], Field(min_length=1)]
Width = Annotated[int, Field(ge=4, le=1024)]
Amount = Annotated[float, Field(ge=0)]


class Settings(BaseModel):
    """A table of a recipe. A misspelt key is an error, not a silent default."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _knows_each_key(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) and cls.model_config["extra"] == "forbid" else ():
            if key not in cls.model_fields:
                cause = f"there is no such setting; choose from {', '.join(cls.model_fields)}"
                raise PydanticCustomError("unknown_key", cause, {"key": key})
        return table


class Schedule(Settings):
    """The learning rate rises over ``warmup`` steps, and falls to zero over the last ``decay`` of the run."""

    steps: int = Field(default=2000, ge=1)
    learning_rate: float = Field(default=0.002, gt=0, le=1)
    weight_decay: float = Field(default=0.02, ge=0, le=1)
    warmup: int = Field(default=40, ge=0)
    decay: float = Field(default=0.6, gt=0, le=1)
    seed: int = Field(default=0, ge=0, lt=2**32)
    mixed_precision: bool = True

    def rate_at(self, step: int) -> float:
        rise, fall = (step + 1) / (self.warmup + 1), (1 - step / self.steps) / self.decay
        return self.learning_rate * min(1, rise, fall)


class Split(Settings):
    """Subjects to hold out: their names, their number, or below 1 their fraction, rounded down."""

    validation: Amount | tuple[str, ...] = 0.2
    test: Amount | tuple[str, ...] = 0
    seed: int = Field(default=0, ge=0)


class Recipe(Settings):
    """The tables that both pipelines' recipes have."""

    split: Split = Split()
    training: Schedule = Schedule()


Schema = TypeVar("Schema", bound=Settings)


def by_backbone(*names: str) -> Discriminator:
    """Choose a ``network`` table's schema by its backbone, which is the first of ``names`` unless set."""
    return Discriminator(
        lambda table: (
            table.get("backbone", names[0]) if isinstance(table, dict) else getattr(table, "backbone", None)
        ),
        custom_error_type="backbone",
        custom_error_message=f"backbone should be one of {', '.join(map(repr, names))}",
    )


def inherit_network(asked: Schema, start: Schema, name: str, free: Sequence[str]) -> Schema:
    """The network of the starting model ``name``, of which a recipe may change only the keys ``free``."""
    changes = asked.model_dump(exclude_unset=True)
    for key, value in changes.items():
        if key not in free and value != (found := getattr(start, key, None)):
            cause = f"network.{key} is {value}, but the starting model {name} has {found}"
            raise suggest(ValueError(f"{cause}; match it, or train from scratch."), "init")
    return start.model_copy(update=changes)


def read_tables(
    path: Path | None, changes: Sequence[str] = (), *, steps: int | None = None, seed: int | None = None
) -> dict[str, Any]:
    """Read a recipe, or start from none, and apply ``changes`` of the form ``table.key=value``."""
    tables: dict[str, Any] = {}
    if path is not None:
        with reading(path):
            content = path.read_bytes()
        try:
            tables = tomllib.loads(content.decode("utf-8-sig"))
        except ValueError as cause:
            raise ValueError(f"{path} is not a TOML recipe in UTF-8 ({cause}).") from None
    shorthands = [f"training.{key}={n}" for key, n in (("steps", steps), ("seed", seed)) if n is not None]
    for change in *changes, *shorthands:
        name, equals, text = (part.strip() for part in change.partition("="))
        table, dot, key = name.partition(".")
        if not (equals and dot and isinstance(tables.setdefault(table, {}), dict)):
            error = ValueError(f"expected TABLE.KEY=VALUE, such as training.steps=500; got {change!r}.")
            raise suggest(error, "set")
        # Moved to the end, where it overrides any older spelling of the key.
        others = {name: value for name, value in tables.pop(table).items() if name != key}
        tables[table] = others | {key: parse_value(text)}
    return tables


def parse_value(text: str) -> Any:
    """Read a TOML value from a command line, where a shell may have stripped the quotes from its words.

    >>> parse_value("0.5"), parse_value("gsno"), parse_value("[sub-01, sub-02]")
    (0.5, 'gsno', ['sub-01', 'sub-02'])
    """
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        if text.startswith("[") and text.endswith("]"):
            return [word.strip() for word in text[1:-1].split(",")]
        return text


def check_settings(schema: type[Schema], tables: Any, source: object) -> Schema:
    """Build settings, or say in one line what is wrong with those from ``source``."""
    try:
        return schema.model_validate(tables)
    except ValidationError as error:
        fault = error.errors()[0]
        place, cause = fault["loc"], fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "unknown_key":
            place += (fault["ctx"]["key"],)
        elif fault["type"] == "tuple_type":
            cause = f"it should be a list, such as [{fault['input']!r}]"
        key = f" {'.'.join(map(str, place))}:" if place else ""
        raise ValueError(f"{source}:{key} {cause}.") from None
