"""Objects that hold nothing but options: specs, pipeline steps and the like."""

import dataclasses
from typing import Any, Self

import numpy as np

from betahat.core.public_face import PublicFace
from betahat.formula.weights import is_values
from betahat.runtime.errors import OptionError, suggestion
from betahat.runtime.r_habits import our_option
from betahat.runtime.records import Record, checked, field_types


class Configured(PublicFace, Record):
    """A frozen dataclass of options, each checked against its declared type when it is made."""

    _documented = "with_options"

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        for name in options:
            if name not in cls.__dataclass_fields__:
                hint = suggestion(our_option(name, field_types(cls)) or name, field_types(cls))
                raise OptionError(f"{cls.__name__} has no option '{name}'. {hint}")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for name, value in self.changed_options().items():
            if name == "weights" and is_values(value):
                raise OptionError(
                    "A spec holds no data, so its weights are a column's name or an expression "
                    "such as '1 / x'. Put these in a column of the table."
                )
            object.__setattr__(self, name, checked(name, value, field_types(type(self))[name]))
        super().__post_init__()

    def changed_options(self) -> dict[str, Any]:
        """The options that are not at their defaults."""
        values = ((option, getattr(self, option.name)) for option in dataclasses.fields(self))
        return {
            option.name: value
            for option, value in values
            if type(value) is not type(option.default) or value != option.default
        }

    def with_options(self, **options: Any) -> Self:
        """A copy with some options changed.

        Args:
            **options: Any of its own or, for a composition, of the specs inside it.

        Examples:
            >>> bh.Boost("medv ~ .").with_options(leaves=8)
        """
        return dataclasses.replace(self, **options)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *field_types(type(self))]

    def __repr__(self) -> str:
        positional = {option.name for option in dataclasses.fields(self) if not option.kw_only}
        parts = (
            ("" if name in positional else f"{name}=")
            + (f"<{value.shape} array>" if isinstance(value, np.ndarray) else repr(value))
            for name, value in self.changed_options().items()
        )
        return f"{type(self).__name__}({', '.join(parts)})"
