"""The base of all plain data: frozen, checked once, and refused with the name of the bad key."""

import difflib
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import pydantic
from numpy.typing import NDArray
from pydantic_core import ErrorDetails

from onnxnms.errors import OnnxNmsError

Array = NDArray[Any]

_LONGEST_QUOTE = 60
_PLAINER_DEMANDS = {
    "tuple_type": "should be a list, in square brackets",
    "model_type": "should be a table of keys and values",
}


class Record(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True
    )

    # The values of a Literal that came with format 2. For a whole new field, see `added`.
    added_values: ClassVar[frozenset[str]] = frozenset()

    @property
    def needs_format_2(self) -> bool:
        """Whether it holds, at any depth, something that a reader of format 1 would refuse."""

        def is_new(value: object) -> bool:
            if isinstance(value, tuple):
                return any(isinstance(item, Record) and item.needs_format_2 for item in value)
            if isinstance(value, Record):
                return value.needs_format_2
            return isinstance(value, str) and value in self.added_values

        fields = type(self).model_fields
        return any(
            is_new(value) or (fields[key].exclude_if and value != fields[key].default)
            for key, value in self
        )

    @classmethod
    def checked(cls, values: Mapping[str, Any], source: str = "") -> Self:
        """Build one from outside data. `source` says where that came from, for the message."""
        try:
            return cls.model_validate(values)
        except pydantic.ValidationError as error:
            problem = _describe(error.errors()[0], cls)
            raise OnnxNmsError(f"{source}: {problem}" if source else problem) from None

    def replace(self, **changes: Any) -> Self:
        """Return a checked copy with some values changed."""
        given = {key: getattr(self, key) for key in self.model_fields_set}
        return self.checked(given | changes)


def added(default: Any, **limits: Any) -> Any:
    """A field that came with format 2. At its default it is not stored, so format 1 will do."""
    return pydantic.Field(default, exclude_if=lambda value: bool(value == default), **limits)


def _describe(error: ErrorDetails, record: type[Record]) -> str:
    # pydantic adds the member of a union that failed, such as "constrained-int", to the path.
    path = [part for part in error["loc"] if not (isinstance(part, str) and "-" in part)]
    key = ".".join(map(str, error["loc"] if error["type"] == "extra_forbidden" else path))
    match error["type"]:
        case "extra_forbidden":
            others = [known for known in _keys(record) if known != error["loc"][-1]]
            close = difflib.get_close_matches(str(error["loc"][-1]), others, n=1)
            return f"{key} is not known; " + (f"did you mean {close[0]}?" if close else "remove it")
        case "missing":
            return f"{key} is missing; add it"
        case "value_error":
            return f"{key}: {error['ctx']['error']}" if key else str(error["ctx"]["error"])
    demand = _PLAINER_DEMANDS.get(error["type"]) or error["msg"].removeprefix("Input ")
    return f"{key} {demand[0].lower()}{demand[1:]}, not {error['input']!r:.{_LONGEST_QUOTE}}"


def _keys(record: type[Record]) -> list[str]:
    """The keys of a record and of the records within it."""
    schema = record.model_json_schema()
    tables = (schema, *schema.get("$defs", {}).values())
    return [key for table in tables for key in table.get("properties", ())]
