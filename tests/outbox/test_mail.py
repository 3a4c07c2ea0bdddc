import email
import email.policy
import socket
from contextlib import suppress
from email.message import MIMEPart
from email.mime.image import MIMEImage

import django
import pytest
from aiosmtpd.controller import Controller
from django.core import mail
from django.db import transaction
from django.utils.translation import gettext_lazy

from durableflows import UsageError, ValueTooLarge, codec, held_deliveries, sleep, workflow
from durableflows.checks.outbox import check_email
from durableflows.models import OutboxMessage, WorkflowRun

BACKEND = "durableflows.contrib.mail.EmailBackend"


class Mailbox:
    def __init__(self):
        self.envelopes, self.answers = [], []

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        self.envelopes.append(envelope)
        return self.answers.pop(0) if self.answers else "250 OK"

    @property
    def mails(self):
        return [
            email.message_from_bytes(each.content, policy=email.policy.default) for each in self.envelopes
        ]


@pytest.fixture
def smtp(settings):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = Controller(Mailbox(), "127.0.0.1", port, server_hostname="localhost", ready_timeout=30)
    server.start()
    settings.EMAIL_BACKEND, settings.EMAIL_HOST, settings.EMAIL_PORT = BACKEND, "127.0.0.1", port
    yield server.handler
    server.stop()


def send(subject="Hello", **options):
    return mail.send_mail(subject, "reset/abc123", "shop@example.com", ["to@example.com"], **options)


@workflow
def greet():
    send()
    sleep(1)


def inline_image():
    if django.VERSION < (6,):
        part = MIMEImage(b"\x89PNG\xff", "png")
        part["Content-ID"] = "<logo>"
    else:
        part = MIMEPart()
        part.set_content(b"\x89PNG\xff", "image", "png", cid="<logo>")
    return part


def test_only_what_commits_is_sent(flows, smtp):
    with suppress(KeyError), transaction.atomic():
        send("Rolled back")
        raise KeyError
    assert send("Kept") == 1
    assert smtp.mails == []
    flows.drain()
    assert [each["Subject"] for each in smtp.mails] == ["Kept"]


def test_every_part_arrives(flows, smtp):
    message = mail.EmailMultiAlternatives(
        gettext_lazy("Añejo"),
        "¡Hola!",
        "Tienda <shop@example.com>",
        ["to@example.com"],
        bcc=["bcc@example.com"],
        cc=["cc@example.com"],
        reply_to=["help@example.com"],
        headers={"X-Order": "7"},
    )
    message.attach_alternative("<b>¡Hola!</b>", "text/html")
    message.attach("bill.pdf", b"%PDF\0\xff", "application/pdf")
    message.attach("note.txt", "é", "text/plain")
    message.attach("old.eml", mail.EmailMessage("Earlier", "before", to=["to@example.com"]), "message/rfc822")
    message.attach(inline_image())
    message.request = object()
    message.send()
    flows.drain()
    (got,) = smtp.mails
    assert sorted(smtp.envelopes[0].rcpt_tos) == ["bcc@example.com", "cc@example.com", "to@example.com"]
    headers = [got[name] for name in ("Subject", "Reply-To", "X-Order", "Bcc")]
    assert headers == ["Añejo", "help@example.com", "7", None]
    bodies = [got.get_body([kind]).get_content().strip() for kind in ("plain", "html")]
    assert bodies == ["¡Hola!", "<b>¡Hola!</b>"]
    bill, note, earlier, logo = got.iter_attachments()
    assert (bill.get_filename(), bill.get_content()) == ("bill.pdf", b"%PDF\0\xff")
    assert (note.get_content().strip(), earlier.get_content()["Subject"]) == ("é", "Earlier")
    assert (logo["Content-ID"], logo.get_content()) == ("<logo>", b"\x89PNG\xff")


def test_attributes_of_a_subclass_reach_the_real_backend(flows, settings):
    class Html(mail.EmailMessage):
        content_subtype = "html"

    settings.EMAIL_BACKEND = BACKEND
    settings.DURABLEFLOWS = {"EMAIL": {"backend": "django.core.mail.backends.locmem.EmailBackend"}}
    message = Html("Hello", "<p>", to=["to@example.com"], headers={"message-id": "<own@example.com>"})
    message.tags = ["welcome"]
    message.send()
    flows.drain()
    (got,) = mail.outbox
    assert (got.tags, got.message().get_content_type()) == (["welcome"], "text/html")
    assert got.message().get_all("Message-ID") == ["<own@example.com>"]


def test_a_second_attempt_has_the_same_message_id(flows, smtp):
    smtp.answers.append("451 Later")
    send()
    flows.advance(60)
    expected = f"<{OutboxMessage.objects.get().pk}@example.com>"
    assert [each["Message-ID"] for each in smtp.mails] == [expected] * 2


def test_a_refusal_for_good_is_held_at_once_and_shows_no_body(flows, smtp):
    smtp.answers.append("554 Spam")
    send()
    flows.advance(3600)
    assert len(smtp.mails) == 1
    assert "Spam" in held_deliveries().get().reason
    shown = codec.show(OutboxMessage.objects.get().payload) + str(
        codec.show_call(WorkflowRun.objects.get().input)
    )
    assert "Hello" in shown
    assert "abc123" not in shown


def test_workflow_code_sends_once(flows, smtp):
    flows.run(greet)
    assert len(smtp.mails) == 1


def test_what_cannot_be_sent_is_refused_to_the_sender(db, settings):
    class Signed(mail.EmailMessage):
        def message(self): ...

    settings.EMAIL_BACKEND = BACKEND
    with pytest.raises(ValueError, match="(?i)header"):
        send("Hello\nBcc: other@example.com")
    with pytest.raises(UsageError, match="overrides message"):
        Signed(to=["to@example.com"]).send()
    with pytest.raises(UsageError, match="own settings"):
        send(auth_user="me")
    with pytest.raises(ValueTooLarge):
        send(html_message="x\n" * 1_100_000)
    assert send(html_message="x\n" * 1_100_000, fail_silently=True) == 0
    assert not OutboxMessage.objects.exists()


@pytest.mark.parametrize(("backend", "errors"), [(None, 0), (BACKEND, 1), ("no.such.Backend", 1)])
def test_the_real_backend_is_checked(settings, backend, errors):
    settings.EMAIL_BACKEND, settings.DURABLEFLOWS = BACKEND, {"EMAIL": {"backend": backend}}
    assert len(check_email()) == errors


@pytest.mark.skipif(django.VERSION < (6, 1), reason="MAILERS came with Django 6.1")
def test_with_mailers(flows, smtp, settings):
    real = {"OPTIONS": {"host": "127.0.0.1", "port": settings.EMAIL_PORT}}
    settings.MAILERS = {"default": {"BACKEND": BACKEND}, "smtp": real}
    assert len(check_email()) == 1
    settings.DURABLEFLOWS = {"EMAIL": {"mailer": "smtp"}}
    send()
    flows.drain()
    assert len(smtp.mails) == 1
