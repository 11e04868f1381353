"""The options that state a table's format and notation."""

import codecs
from collections.abc import Callable, Iterable, Mapping
from datetime import date
from typing import Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import Field, PrivateAttr, field_validator, model_validator

from bayesreg.errors import InputError
from bayesreg.io.conventions import Conventions, Fact
from bayesreg.records import Record


class ReadOptions(Record):
    """Options for reading a table; see `read_table`. An omitted option is inferred if that is unambiguous."""

    separator: str | None = Field(None, description="The character between cells, or 'tab' or 'space'.")
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark.")
    thousands: Literal[",", ".", " ", "'"] | None = Field(None, description="The thousands separator.")
    encoding: str = Field("utf-8", description="The text encoding, such as cp1252 or utf-16.")
    header_row: int | None = Field(None, ge=1, description="The line of the column names, counting from 1.")
    skip_rows: int | None = Field(None, ge=0, le=10**6, description="How many rows to skip after the header.")
    skip_footer: int | None = Field(None, ge=0, description="How many rows at the end are not data.")
    sheet: str | int | None = Field(None, description="A workbook's sheet: its name, or its number from 1.")
    date_format: str | None = Field(None, description="The form of dates, such as %d/%m/%Y.")
    day_first: bool | None = Field(None, description="Whether 01/02/2024 is the first of February.")
    date_origin: str | None = Field(None, description="The date that is day 0, such as 2024-01-01.")
    time_zone: str | None = Field(None, description="The zone of the times, such as Europe/Berlin.")
    missing_values: tuple[str, ...] | None = Field(
        None, description="The cells, besides empty ones, that mean a missing value."
    )
    text_columns: tuple[str, ...] = Field((), description="Columns to keep as labels, as they are typed.")
    label_case: Literal["merge", "keep"] | None = Field(
        None, description="Whether labels that differ only in letter case or spacing are one level."
    )
    _conventions: Conventions = PrivateAttr(Conventions())

    @classmethod
    def from_value(cls, read: ReadOptions | Mapping[str, Any] | None) -> ReadOptions:
        """Return the options for `read`: an instance, a mapping of fields, or None for the defaults."""
        if read is None or isinstance(read, ReadOptions):
            return _DEFAULTS if read is None else read
        if isinstance(read, Mapping):
            return cls(**read)
        raise InputError(f"`read` takes a mapping of options, as in {{'decimal': ','}}, not {read!r:.60}.")

    @property
    def conventions(self) -> Conventions:
        """The defaults for ambiguous cells, which come from tables and are not stated by the user."""
        return self._conventions

    def with_conventions(
        self, facts: Iterable[Fact], scan_files: Callable[[], frozenset[Fact]] | None = None
    ) -> Self:
        """Return a copy in which `facts`, and then `scan_files`, take precedence over its conventions."""
        options = self.model_copy()
        options._conventions = Conventions(frozenset(facts), self._conventions, scan_files)
        return options

    def replace(self, **changes: Any) -> Self:
        options = super().replace(**changes)
        options._conventions = self._conventions
        return options

    @property
    def decimal_mark(self) -> str | None:
        """The decimal mark that is stated, or that follows from the thousands separator."""
        return self.decimal or {",": ".", ".": ","}.get(self.thousands or "")

    @field_validator("separator")
    @classmethod
    def _check_separator(cls, separator: str | None) -> str | None:
        if separator is None:
            return None
        separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(separator, separator)
        if len(separator) != 1 or separator in '"\r\n' or not separator.isascii():
            raise ValueError("the separator must be one ASCII character, 'tab' or 'space'")
        return separator

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str) -> str:
        try:
            "".encode(encoding)
            return codecs.lookup(encoding).name
        except LookupError:
            raise ValueError(f"{encoding!r} is not a text encoding; try utf-8, cp1252 or utf-16") from None

    @field_validator("date_origin", mode="before")
    @classmethod
    def _check_date_origin(cls, day: Any) -> str | None:
        try:
            return None if day is None else str(date.fromisoformat(str(day).removesuffix(" 00:00:00")))
        except ValueError:
            raise ValueError(f"write the date year first, like 2024-01-31, not {day!r}") from None

    @field_validator("time_zone")
    @classmethod
    def _check_time_zone(cls, zone: str | None) -> str | None:
        try:
            return zone if zone is None else ZoneInfo(zone).key
        except KeyError, ValueError, OSError:
            raise ValueError(f"{zone!r} is not an IANA time zone, such as Europe/Berlin or UTC") from None

    @field_validator("missing_values", "text_columns", mode="before")
    @classmethod
    def _coerce_to_strings(cls, cells: Any) -> Any:
        cells = [cells] if isinstance(cells, str | int | float) else cells
        if not isinstance(cells, list | tuple):
            return cells
        return tuple(getattr(cell, "source_text", str(cell)) for cell in cells)  # 007 in YAML is not 7

    @model_validator(mode="after")
    def _check_marks_differ(self) -> Self:
        if self.decimal and self.decimal == self.thousands:
            raise ValueError("`decimal` and `thousands` must differ")
        return self


_DEFAULTS = ReadOptions()
