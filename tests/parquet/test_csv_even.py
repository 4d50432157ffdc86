"""The quick way to divide a block gives what Python's csv module gives, or declines."""

import csv
import io
import random

import pytest

from firecube.readers.csv.even import even_columns


def divided(text, delimiter, width):
    if (columns := even_columns(text.encode(), delimiter, width)) is None:
        return None
    for column in columns:
        column.validate(full=True)
    return [list(row) for row in zip(*(column.to_pylist() for column in columns), strict=True)]


def by_python(text, delimiter):
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    return [[cell or None for cell in row or [""]] for row in rows]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("delimiter", [",", "\t", " "])
def test_even_lines_are_divided(delimiter, end, monkeypatch):
    monkeypatch.setattr("firecube.readers.csv.even._STRIPE_BYTES", 50)
    rng = random.Random(0)
    for _ in range(50):
        width, count = rng.randint(2, 5), rng.randint(2, 20)
        rows = [rng.choices(["", "7", "-0.25", "Zürich", "a;b"], k=width) for _ in range(count)]
        text = end.join(map(delimiter.join, rows)) + rng.choice([end, ""])
        assert divided(text, delimiter, width) == [[cell or None for cell in row] for row in rows]


@pytest.mark.parametrize(
    "text", ["a,b,c\nd\n", "a\nb,c,d\n", "a,b\n\nc,d\n", "a,b\r\nc,d\n", "a,b\rc,d\r", "a\r,b\nc,d\r\n", "a,b\r\r\n"]
)
def test_uneven_lines_are_left_to_the_full_parser(text):
    assert divided(text, ",", 2) is None


def test_any_text_is_read_rightly_or_not_at_all():
    rng, taken = random.Random(0), 0
    for _ in range(5000):
        text = "".join(rng.choices(["x", ",", "\n", "\r\n", "\r"], [3, 3, 2, 2, 1], k=rng.randint(1, 8)))
        if (rows := divided(text, ",", rng.randint(1, 3))) is not None:
            assert rows == by_python(text, ","), repr(text)
            taken += 1
    assert taken > 200
