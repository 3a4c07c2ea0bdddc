"""Damaged text gets the documented refusal, and no other exception."""

import json
import random
import re
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

from django.contrib.auth.models import User
from django.core.exceptions import ValidationError

from durableflows import codec
from durableflows.exceptions import InvalidValue, UndecodableValue
from tests.codec.samples import Access, Box, Invoice, Line, Money, Point, Size
from tests.codec.test_plain import FITS

ROUNDS = 3000
TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|-?[\d.]+|\w+')
PIECES = [
    "null",
    "true",
    "-1",
    "0",
    "1e999",
    "9" * 30,
    "[]",
    "{}",
    '""',
    '"\\ud800"',
    '"\\u0000"',
    "[[1]]",
    "2.5",
]
VALUES = [
    Box({1: b"a", "b": {2.5, "\ud800"}}, [Line("a", Decimal("1.10"))]),
    (Size.SMALL, Access.READ, Point(1), Money(2), timedelta(1), codec.ModelReference(User, 1)),
    [Invoice(total=1, link="https://example.com"), datetime(2030, 1, 1, tzinfo=ZoneInfo("Asia/Tokyo"))],
]
ERRORS = [
    OSError(2, "a", "b"),
    UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"),
    ExceptionGroup("a", [ValidationError({"a": ["b"]}), SyntaxError("a", ("b", 1, 1, "c"))]),
]


def mutations(texts):
    rng = random.Random(1)
    pieces = PIECES + [token for text in texts for token in TOKEN.findall(text)]
    for _ in range(ROUNDS):
        text = rng.choice(texts)
        for _ in range(rng.randint(1, 2)):
            if (tokens := list(TOKEN.finditer(text))) and rng.random() < 0.8:
                start, end = rng.choice(tokens).span()
                text = text[:start] + rng.choice(rng.choice([PIECES, pieces])) + text[end:]
            else:
                at = rng.randint(0, len(text))
                text = text[:at] + rng.choice(["", *'09-:/"[{,']) + text[at + 1 :]
        yield text


def assert_safe(plain):
    text = json.dumps(plain, allow_nan=False, ensure_ascii=False)
    assert b"\\u0000" not in text.encode().replace(b"\\\\", b"")


def test_stored_values():
    decoded = 0
    for text in mutations([codec.encode_call([value], {"a": 1}) for value in VALUES]):
        with suppress(UndecodableValue):
            codec.digest(text)
            codec.decode_call(text)
            decoded += 1
        assert (codec.show(text) + codec.show_call(text)).replace("\n", "").isprintable()
        assert_safe([codec.stored_to_plain(text), codec.call_to_plain(text)])
    assert 0 < decoded < ROUNDS


def test_stored_errors():
    for text in mutations([codec.encode_error(error) for error in ERRORS]):
        error = codec.decode_error(text)
        assert isinstance(error, Exception)
        assert_safe([vars(codec.describe_error(text)), codec.encode_error(error)])


def test_plain_json():
    rng, converted = random.Random(1), 0
    for text in mutations([text for text, _, _ in FITS]):
        for _, annotation, _ in rng.sample(FITS, 6):
            try:
                codec.encode(codec.convert(codec.parse_plain(text), annotation, "a"))
                converted += 1
            except InvalidValue as error:
                assert_safe(str(error))
    assert converted > 100
