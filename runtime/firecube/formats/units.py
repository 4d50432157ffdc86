"""Whether two spellings name one unit."""

import functools
import math
import warnings
from typing import Any

_NO_UNIT = {"", "1", "-", "none", "unitless", "dimensionless"}


@functools.cache
def same_unit(left: str, right: str) -> bool:
    left, right = left.strip(), right.strip()
    if left == right or {left.lower(), right.lower()} <= _NO_UNIT:
        return True
    with warnings.catch_warnings(action="ignore"):
        from cf_xarray.units import units  # pint, taught the CF spellings; it takes a second to load

        def parse(text: str) -> Any:
            # Case matters in symbols (mm, Mm), but not in names (Kelvin).
            return units.Unit(text if text in units or not text.istitle() or len(text) < 5 else text.lower())

        try:
            first, second = parse(left), parse(right)
            converted = [float(units.Quantity(value, first).to(second).magnitude) for value in (0.0, 1.0)]
        except Exception:  # pint raises many kinds for text that it cannot read
            return False
    return math.isclose(converted[0], 0.0, abs_tol=1e-12) and math.isclose(converted[1], 1.0, rel_tol=1e-12)
