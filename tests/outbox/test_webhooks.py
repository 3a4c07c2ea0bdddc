import base64
import threading
import time
from contextlib import suppress
from decimal import Decimal
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from django.core.exceptions import ImproperlyConfigured
from standardwebhooks import Webhook, WebhookVerificationError

from durableflows import held_deliveries, publish, unhandled_messages
from durableflows.conf import config
from durableflows.models import FailedAttempt, WorkflowRun
from tests.support.probes import until

SECRET, OLD_SECRET, OTHER_SECRET = ("whsec_" + base64.b64encode(bytes([n]) * 32).decode() for n in (1, 2, 3))


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((dict(self.headers), body))
        answer = self.server.answers.pop(0) if self.server.answers else b"HTTP/1.0 204 OK\r\n\r\n"
        with suppress(OSError):
            answer(self) if callable(answer) else self.wfile.write(answer)

    do_GET = do_POST  # noqa: N815


@pytest.fixture
def receiver(settings):
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.requests, server.answers = [], []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        server.hook = {
            "url": f"http://127.0.0.1:{server.server_port}/hook?token=hush",
            "secret": [SECRET, OLD_SECRET],
            "topics": "crate.*",
            "headers": {"Authorization": "Bearer hush"},
            "retry": {"attempts": 2, "jitter": 0},
        }
        server.configure = lambda **more: setattr(
            settings, "DURABLEFLOWS", {"WEBHOOKS": {"depot": server.hook | more}}
        )
        server.configure()
        yield server
        server.shutdown()


def test_a_worker_sends_what_the_reference_library_verifies(receiver, workers):
    sent = publish("crate.packed", {"total": Decimal("1.50"), "to": "Málaga"}, key="a")
    workers.start()
    ((headers, body),) = until(lambda: receiver.requests)
    for secret in (SECRET, OLD_SECRET):
        event = Webhook(secret).verify(body, headers)
        assert (event["type"], event["data"]) == ("crate.packed", {"total": "1.50", "to": "Málaga"})
    assert (headers["Webhook-Id"], headers["Authorization"]) == (str(sent), "Bearer hush")
    with pytest.raises(WebhookVerificationError):
        Webhook(OTHER_SECRET).verify(body, headers)


@pytest.mark.parametrize(
    ("header", "wait"), [("120", 120), ("date", 120), ("9" * 30, 86400), ("soon", 5), ("²", 5), ("", 5)]
)
def test_retry_after_sets_the_wait(flows, receiver, header, wait):
    header = formatdate(time.time() + wait, usegmt=True) if header == "date" else header
    receiver.answers.append(f"HTTP/1.0 429 Slow\r\nRetry-After: {header}\r\n\r\n".encode("latin-1"))
    publish("crate.packed")
    flows.advance(wait * 0.5)
    assert len(receiver.requests) == 1
    flows.advance(wait * 0.5 + 2)
    (first, first_body), (second, second_body) = receiver.requests
    assert (first["Webhook-Id"], first_body) == (second["Webhook-Id"], second_body)
    assert WorkflowRun.objects.get().status == "succeeded"


@pytest.mark.parametrize(
    ("answer", "attempts", "reason"),
    [
        (b"HTTP/1.0 500 hush\r\n\r\nhush", 2, "answered 500"),
        (b"HTTP/1.0 302 Found\r\nLocation: /hush\r\n\r\n", 2, "redirects are not followed"),
        (b"HTTP/1.0 410 Gone\r\n\r\n", 1, "answered 410"),
        (b"hush\r\n", 2, "no valid HTTP answer"),
        (lambda request: request.rfile.read(1), 2, "timed out"),
    ],
)
def test_a_failure_is_held_and_tells_no_secret(flows, receiver, caplog, answer, attempts, reason):
    receiver.configure(timeout=0.2 if callable(answer) else 20)
    receiver.answers += [answer] * 2
    publish("crate.packed")
    flows.advance(3600)
    until(lambda: len(receiver.requests) == attempts)
    held = held_deliveries().get()
    assert reason in held.reason
    told = [held.reason, held.error, caplog.text, repr(config())]
    told += FailedAttempt.objects.values_list("error", flat=True)
    assert not [text for text in told if "hush" in text or SECRET[6:] in text]


def test_an_endless_answer_is_not_read(flows, receiver):
    def endless(request):
        request.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
        while True:
            request.wfile.write(b"x" * 65536)

    receiver.answers.append(endless)
    publish("crate.packed")
    flows.drain()
    assert WorkflowRun.objects.get().status == "succeeded"


def test_a_catch_all_gets_none_of_the_engines_own_topics(flows, receiver):
    receiver.configure(topics=["*"])
    publish("durableflows.private")
    publish("anything")
    flows.drain()
    assert len(receiver.requests) == 1
    assert unhandled_messages().get().topic == "durableflows.private"


@pytest.mark.parametrize(
    ("wrong", "named"),
    [
        ({"url": "ftp://127.0.0.1/hush"}, "'url'"),
        ({"url": "http://me:hush@127.0.0.1/"}, "'url'"),
        ({"url": "http://127.0.0.1:hush/"}, "'url'"),
        ({"secret": "hush!"}, "openssl"),
        ({"secret": ""}, "openssl"),
        ({"topics": None}, "needs"),
        ({"topics": "a.*, b.*"}, "one topic"),
        ({"headers": {"X": "hush\r\nY: 1"}}, "one line"),
        ({"retry": {"tries": 1}}, "tries"),
        ({"topic": "a"}, "Did you mean 'topics'"),
    ],
)
def test_a_wrong_setting_is_named_but_not_repeated(receiver, wrong, named):
    receiver.configure(**wrong)
    with pytest.raises(ImproperlyConfigured, match=named) as refusal:
        config()
    assert "hush" not in str(refusal.value)
