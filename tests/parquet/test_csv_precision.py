"""A column of long numbers is a float only if that loses no typed digit."""

import random
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from firecube.readers.csv.precision import floats_keep, surely_kept

FORMATS = ["{!r}", "{:.17g}", "{:.18e}", "{:.15E}", "{:.16f}"]


def is_kept(text):
    """The float's exact value, rounded to the last typed digit that is not zero, or the shortest that reads back."""
    typed = Decimal(text).normalize()
    return Decimal(float(text)).quantize(typed) == typed or Decimal(repr(float(text))) == typed


def printed(rng, spelling, count):
    powers = (0, 1) if "f" in spelling else (-200, -20, -5, -1, 0, 1, 3, 9, 30, 200)
    return [spelling.format(rng.uniform(-9, 9) * 10.0 ** rng.choice(powers)) for _ in range(count)]


def surely(texts):
    cells = pa.array(["1.5", *texts, None])[1:]
    return surely_kept(cells, cells.cast(pa.float64()), has_exponents=True)[:-1]


@pytest.mark.parametrize("spelling", FORMATS)
def test_what_programs_print_is_seen_to_be_kept_without_python_reading_each(spelling):
    texts = printed(random.Random(0), spelling, 2000)
    assert np.mean(surely(texts)) > 0.97
    cells = pa.array([*texts, None, "nan", "0.0", "-inf", "7"])
    assert floats_keep(cells, cells.cast(pa.float64()), has_exponents=True)


@pytest.mark.parametrize("spelling", FORMATS)
def test_no_changed_digit_passes(spelling):
    rng, texts = random.Random(1), []
    for text in printed(rng, spelling, 4000):
        place = len(text.lower().partition("e")[0]) - rng.choice([1, 1, 1, 2, 3, 4, 5])
        texts.append(text[:place] + rng.choice("0123456789") + text[place + 1 :] if text[place].isdigit() else text)
    kept = np.array([is_kept(text) for text in texts])
    assert 0 < kept.sum() < len(texts)
    assert not (surely(texts) & ~kept).any()


@pytest.mark.parametrize(
    "text",
    ["1.0000000000000000e-1000", "1.0000000000000000e1000", "0.10000000000000000000001", "9007199254740993.0000"],
)
def test_one_number_that_a_float_changes_is_enough(text):
    cells = pa.array([*printed(random.Random(2), "{!r}", 50), text])
    assert not floats_keep(cells, cells.cast(pa.float64()), has_exponents=True)
