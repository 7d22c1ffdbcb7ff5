"""Numbers as text, the way R prints them."""

import math
from collections.abc import Iterable

from betahat.data.factor import number_text

_EPSILON = 2.220446049250313e-16
SIGNIFICANCE_CODES = "Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"


def format_number(value: float | None, digits: int = 4) -> str:
    return format_numbers([value], digits)[0]


def format_numbers(values: Iterable[float | None], digits: int = 4) -> list[str]:
    """One notation and one count of decimals, enough to give each value `digits` digits."""
    numbers = [math.nan if value is None else float(value) + 0.0 for value in values]
    finite = [value for value in numbers if math.isfinite(value)]
    if not finite:
        return [_not_finite(value) for value in numbers]
    parts = [_significant(value, digits) for value in finite]
    decimals = max(0, *(count - exponent - 1 for count, exponent in parts))
    notations = f".{decimals}f", f".{max(count for count, _ in parts) - 1}e"
    notation = min(notations, key=lambda spec: max(len(format(value, spec)) for value in finite))
    return [format(v, notation) if math.isfinite(v) else _not_finite(v) for v in numbers]


def _significant(value: float, digits: int) -> tuple[int, int]:
    """How many of the first digits matter, and the decimal exponent."""
    mantissa, _, exponent = f"{abs(value):.{digits - 1}e}".partition("e")
    return max(1, len(mantissa.replace(".", "").rstrip("0"))), int(exponent)


def _not_finite(value: float) -> str:
    return "NA" if math.isnan(value) else number_text(value)


def format_p_values(values: Iterable[float | None], digits: int = 3) -> list[str]:
    """Large and small values are formatted apart, and the tiniest only as a bound."""
    numbers = [math.nan if value is None else value for value in values]
    texts = ["NA"] * len(numbers)
    for low, high in ((1e-4, math.inf), (_EPSILON, 1e-4)):
        group = [at for at, value in enumerate(numbers) if low <= value < high]
        for at, text in zip(
            group, format_numbers([numbers[a] for a in group], digits), strict=True
        ):
            texts[at] = text
    bound = "< 2.2e-16" if digits > 3 else "< 2e-16" if max(map(len, texts)) > 6 else "<2e-16"
    return [bound if value < _EPSILON else text for value, text in zip(numbers, texts, strict=True)]


def stars(p_value: float | None) -> str:
    for limit, mark in ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, ".")):
        if p_value is not None and p_value <= limit:
            return mark
    return ""
