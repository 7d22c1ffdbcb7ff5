"""Numbers as people write them: 1,234.5, 1.234,5, (12), −3, $5, 40%."""

from functools import cached_property

import polars as pl

from betahat.runtime.errors import DataError, warn

_OTHER_MARK = {".": ",", ",": "."}
_CURRENCY = r"[$€£¥₹]"
_UNIT = rf"{_CURRENCY}|%|\s+[\p{{L}}°][\p{{L}}°/²³]*$"
# With fewer values than this, "10 mg" and "20 mg" are more likely meant as levels.
_VALUES_OF_A_MEASURE = 5


def _grammar(mark: str) -> str:
    """Digits, perhaps in groups of three (or, in India, of two), and a decimal part."""
    groups = rf"[1-9][0-9]{{0,2}}([{_OTHER_MARK[mark]} '’\u202f\u2009][0-9]{{3}})+"
    groups += r"|[1-9][0-9]?(,[0-9]{2})+,[0-9]{3}" * (mark == ".")
    number = rf"({groups}|[0-9]+)([{mark}][0-9]*)?|[{mark}][0-9]+"
    return rf"^[-+]?(({number})([eE][-+]?[0-9]+)?|(?i:inf|infinity))$"


class Numerals:
    """A column of text that may spell numbers."""

    def __init__(self, name: str, values: pl.Series, is_number: bool) -> None:
        self.name = name
        self.values = values
        # True if the caller says so.
        self.is_number = is_number

    @cached_property
    def _floats(self) -> pl.Series:
        return self.values.cast(pl.Float64, strict=False)

    @property
    def _is_plain(self) -> bool:
        return self._floats.count() == self.values.count()

    @cached_property
    def _unit(self) -> str | None:
        """The currency or unit that the values share."""
        units = self.values.str.extract(f"({_UNIT})").str.strip_chars()
        if units.drop_nulls().n_unique() != 1:
            return None
        unit: str = units.drop_nulls()[0]
        if not any(letter.isalpha() for letter in unit):
            # Among plain numbers, 5% might be 5 or 0.05.
            return unit if unit != "%" or 2 * units.count() > self.values.count() else None
        varied = self.is_number or self.values.n_unique() >= _VALUES_OF_A_MEASURE
        return unit if varied and units.count() == self.values.count() else None

    @cached_property
    def _bare(self) -> pl.Series:
        """The values with their signs in front, and without the unit."""
        if self._is_plain or not self.values.str.contains(r"[^0-9.,-]|-$").any():
            return self.values
        text = self.values.str.replace(_UNIT, "") if self._unit else self.values
        text = text.str.normalize("NFKC").str.strip_chars().str.replace("^[−–]", "-")
        return text.str.replace(r"^\((.+)\)$|^(.+)-$", "-${1}${2}")

    @cached_property
    def _fits(self) -> dict[str, pl.Series]:
        """Which values are numbers, under each decimal mark."""
        if self._is_plain:
            # Plain numbers, as nearly always, need a search only where they have a point.
            everywhere = self._floats == self._floats
            pointed = self.values.filter(self.values.str.contains(".", literal=True))
            if not pointed.head(1000).str.contains(_grammar(",")).all():
                return {".": everywhere, ",": ~everywhere}
            if pointed.is_empty():
                return dict.fromkeys(_OTHER_MARK, everywhere)
        return {mark: self._bare.str.contains(_grammar(mark)) for mark in _OTHER_MARK}

    @cached_property
    def mark(self) -> str | None:
        """The decimal mark under which more of the values are numbers."""
        point, comma = (self._fits[mark].sum() for mark in ".,")
        if point == comma or not self.are_most_numbers:
            return None
        return "." if point > comma else ","

    @property
    def are_most_numbers(self) -> bool:
        return 2 * max(fits.sum() for fits in self._fits.values()) >= self.values.count()

    def read(self, decimal: str | None, marks: set[str], separator: str | None) -> pl.Series | None:
        """Numbers; or text in which the numbers are plain, if some values are none; or None."""
        name, count = self.name, self.values.count()
        if not self.are_most_numbers:
            return None
        mark = decimal or self.mark or self._usual_mark(marks, separator)
        fits = self._fits[mark] if decimal is None else self._bare.str.contains(_grammar(mark))
        plain = self._bare
        if mark == "," or not self._is_plain:
            plain = plain.str.replace_all(rf"[{_OTHER_MARK[mark]} '’\u202f\u2009]", "")
            plain = plain.str.replace(",", ".", literal=True)
        if not fits.all():
            return self._with_stray_text(plain, fits)
        if not self.is_number and (code := self._code()):
            warn(
                f"Column '{name}' is kept as text, since values such as {code} look like codes. "
                f"For numbers, write as.numeric({name})."
            )
            return self.values
        if not self._is_plain and self._unit:
            warn(f"Column '{name}' was read as numbers, without its unit '{self._unit}'.")
        whole = plain.cast(pl.Int64, strict=False)
        if 0 < count == whole.count():
            return whole
        return self._floats if plain is self.values else plain.cast(pl.Float64)

    def _usual_mark(self, marks: set[str], separator: str | None) -> str:
        """For values such as 1,234: as in the other columns, or as is usual with the separator."""
        marked = self._bare.str.contains_any(list(_OTHER_MARK))
        doubtful = self._bare.filter(marked & (self._fits["."] | self._fits[","]))
        if doubtful.is_empty() or len(marks) == 1:
            return min(marks, default=".")
        usual = "," if separator == ";" else "."
        only_usual = not doubtful.str.contains(_OTHER_MARK[usual], literal=True).any()
        if not marks and (only_usual or separator in (",", None)):
            return usual
        raise DataError(
            f"{doubtful[0]} in column '{self.name}' could have a decimal mark or a "
            "thousands mark. Pass decimal='.' or decimal=','."
        )

    def _code(self) -> str | None:
        """A value with a leading zero, or with more digits than a number can hold."""
        if self.values.str.contains(".", literal=True).any():
            return None
        codes = self.values.filter(self.values.str.contains(r"^(0[0-9]+|[0-9]{20,})$"))
        return codes[0] if len(codes) and self.values.str.contains("^[0-9]+$").all() else None

    def _with_stray_text(self, plain: pl.Series, fits: pl.Series) -> pl.Series | None:
        """Models refuse such a column, and they know its numbers by their plain spelling."""
        numbers = plain.filter(fits)
        if numbers.n_unique() >= 3:
            row = (~fits).arg_true()[0]
            warn(
                f"Column '{self.name}' is kept as text: most of it is numbers, but row "
                f"{row + 1:,} has {self.values[row][:60]!r}."
            )
        return plain.zip_with(fits.fill_null(False), self.values)
