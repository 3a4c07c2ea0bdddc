import io
import json
import subprocess
import threading
from decimal import Decimal
from email.message import Message
from urllib.error import HTTPError, URLError

import pydantic
import pytest
from django.contrib.auth.models import Permission, User
from django.core.exceptions import ValidationError
from django.db import IntegrityError
from django.utils.translation import gettext_lazy
from django.views.decorators.debug import sensitive_variables
from rest_framework import exceptions as rest

from durableflows.codec import ErrorInfo, decode_error, describe_error, encode_error
from durableflows.exceptions import Cancelled, InvalidArguments, RecordedError, RetryAfter, StepTimeout
from tests.codec.samples import Invoice, Line


class Declined(Exception):
    __slots__ = ("code",)

    def __init__(self, *, amount, code):
        super().__init__(f"{amount} declined")
        self.amount, self.code = amount, code


def raised(function, *args):
    with pytest.raises(BaseException) as caught:
        function(*args)
    return caught.value


def again(error):
    return decode_error(encode_error(error))


@pytest.mark.parametrize(
    "error",
    [
        ValueError(),
        ValueError("\0\ud800", object()),
        KeyError("a"),
        OSError(2, "No such file", "a.txt"),
        ConnectionResetError("gone"),
        StepTimeout("late"),
        RetryAfter(5),
        Declined(amount=Line("a", Decimal(1)), code=Invoice(total=1)),
        InvalidArguments("bad", field="a"),
        Declined(amount=Decimal("1.10"), code=51),
        User.DoesNotExist("none"),
        Permission.content_type.RelatedObjectDoesNotExist("none"),
        ValidationError(gettext_lazy("Bad %(a)s"), code="bad", params={"a": 1}),
        ValidationError({"a": ["one", "two"]}),
        rest.ValidationError({"a": ["one"]}),
        ExceptionGroup("two", [ValueError(1), ExceptionGroup("one", [KeyError(2)])]),
        HTTPError("/a", 503, "Busy", Message(), io.BytesIO()),
        URLError(OSError(111, "Refused")),
        subprocess.CalledProcessError(2, ["a"], b"out"),
        raised(json.loads, "{"),
        raised(b"\xff".decode),
        raised(compile, "a b", "a.py", "exec"),
        raised(getattr, 1, "a"),
        raised(Decimal, "a"),
        raised(Invoice.model_validate, {"total": "a"}),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_error_comes_back_as_its_own_class(error):
    back = again(again(error))
    assert type(back) is type(error)
    assert str(back) == str(error)
    for name in ("errno", "filename", "amount", "code", "field", "delay", "messages", "output", "detail"):
        assert getattr(back, name, None) == getattr(error, name, None)


def test_an_http_error_keeps_its_headers():
    headers = Message()
    headers["Retry-After"] = "5"
    assert again(HTTPError("/a", 429, "Slow", headers, io.BytesIO())).headers["retry-after"] == "5"


@pytest.mark.django_db
def test_a_database_error_keeps_its_cause():
    User.objects.create(username="a")
    error = again(raised(lambda: User.objects.create(username="a")))
    assert type(error) is IntegrityError
    assert error.__cause__.sqlstate == "23505"


def test_notes_causes_and_the_first_traceback_are_kept():
    def fail():
        local = "never " + "stored"  # noqa: F841
        error = ValueError("outer")
        error.add_note("a note")
        raise error from KeyError("inner")

    text = encode_error(raised(fail))
    back = decode_error(text)
    assert (back.__notes__, repr(back.__cause__)) == (["a note"], "KeyError('inner')")
    assert "never stored" not in text
    assert "in fail" in describe_error(encode_error(back)).traceback


def test_a_local_class_is_the_one_defined_last():
    def define():
        class Local(Exception):
            pass

        return Local

    text = encode_error(define()("a"))
    on_replay = define()
    assert type(decode_error(text)) is on_replay


def test_an_unknown_class_keeps_its_loaded_bases():
    text = encode_error(StepTimeout("late")).replace("durableflows.exceptions:StepTimeout", "gone:Late")
    error = decode_error(text)
    assert isinstance(error, RecordedError)
    assert isinstance(error, TimeoutError)
    assert (str(error), describe_error(encode_error(error)).type) == ("late", "gone.Late")


def test_the_form_that_sql_writes():
    text = '{"type": "durableflows.exceptions:Cancelled", "message": "text"}'
    assert repr(decode_error(text)) == repr(Cancelled("text"))
    assert describe_error(text) == ErrorInfo("durableflows.exceptions.Cancelled", "text", "")


@pytest.mark.parametrize("name", ["builtins:SystemExit", "threading:Thread", "this:Zen", "", "\0"])
def test_only_a_loaded_exception_is_made(name):
    assert isinstance(decode_error(json.dumps({"type": name, "message": "a"})), RecordedError)


def test_the_text_survives_an_attribute_that_cannot_be_stored():
    class Busy(Exception):
        def __str__(self):
            return f"locked: {self.lock.locked()}"

    error = Busy()
    error.lock, error.users = threading.Lock(), User.objects.all()
    back = again(again(error))
    assert isinstance(back, Busy)
    assert str(back) == "locked: False"


def test_a_hostile_error_is_recorded():
    class Hostile(Exception):
        def __str__(self):
            raise SystemExit

        def __getattribute__(self, name):
            raise RuntimeError

    error = Hostile()
    assert describe_error(encode_error(error)).message == "<unprintable Hostile>"
    assert issubclass(type(again(error)), Hostile)


def test_size_is_capped():
    error = ValueError("a" * 3_000_000)
    error.small, error.large = 1, list(range(1_000_000))
    for number in range(3000):
        cause, error.__cause__ = error.__cause__, KeyError(number)
        error.__cause__.__cause__ = cause
    text = encode_error(error)
    back = decode_error(text)
    assert len(text) < 400_000
    assert (type(back), back.small, str(back)) == (ValueError, 1, describe_error(text).message)


def test_secrets_stay_out_of_what_is_shown():
    @sensitive_variables("card")
    def charge(card, api_key, amount):
        raise ValueError(f"{card} {api_key} {amount}")

    text = encode_error(raised(charge, "4242" * 4, "sk_" + "live", "10.00"), charge)
    for stored in (text, encode_error(decode_error(text))):
        info = describe_error(stored)
        assert info.message == "******** ******** 10.00"
        assert "42424242" not in info.traceback
    assert str(decode_error(text)) == "4242424242424242 sk_live 10.00"


def test_a_pydantic_error_keeps_its_details():
    error = again(raised(Invoice.model_validate, {}))
    assert isinstance(error, pydantic.ValidationError)
    assert error.errors()[0]["loc"] == ("total",)
