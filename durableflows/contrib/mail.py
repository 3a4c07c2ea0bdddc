"""A Django e-mail backend that publishes each e-mail, and the outbox handler that then sends it."""

import email
import email.policy
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from email.message import Message as MimeMessage
from email.message import MIMEPart
from email.mime.base import MIMEBase
from email.utils import format_datetime, parseaddr
from smtplib import SMTPDataError, SMTPRecipientsRefused
from typing import Any

from django.conf import settings
from django.core import mail as django_mail
from django.core.mail import EmailMessage, EmailMultiAlternatives
from django.core.mail.backends.base import BaseEmailBackend
from django.db import Error as DatabaseError
from django.db import transaction
from django.utils.encoding import punycode
from django.utils.functional import Promise

from durableflows import codec
from durableflows.client.context import database_for
from durableflows.conf import config
from durableflows.engine.scope import EXECUTION
from durableflows.exceptions import InvalidValue, NonRetryableError, UsageError
from durableflows.outbox import Message, outbox_handler, publish

TOPIC = "durableflows.email"
# What a subclass could override to change the e-mail, which a worker rebuilds from its attributes alone.
RENDERING = (
    "message",
    "recipients",
    "_create_message",
    "_create_attachments",
    "_create_attachment",
    "_add_bodies",
    "_add_attachments",
    "_add_attachment",
)


class EmailBackend(BaseEmailBackend):
    """Nothing is sent unless the caller's transaction commits."""

    def __init__(self, fail_silently: bool = False, database: str | None = None, **kwargs: Any) -> None:
        if given := [name for name in ("host", "port", "username", "password") if kwargs.pop(name, None)]:
            raise UsageError(f"A worker sends e-mail with its own settings, so it cannot be given {given}.")
        super().__init__(**kwargs)
        self.fail_silently = fail_silently
        self.database = database

    def send_messages(self, email_messages: Sequence[EmailMessage]) -> int:
        return sum(self._publish(_as_payload(each)) for each in email_messages if each.recipients())

    def _publish(self, payload: dict[str, Any]) -> bool:
        with ExitStack() as stack:
            if self.fail_silently and EXECUTION.get() is None:
                stack.enter_context(suppress(DatabaseError, InvalidValue))
                stack.enter_context(transaction.atomic(database_for(self.database)))
            publish(TOPIC, payload, database=self.database)
            return True
        return False


def _plain(value: Any) -> Any:
    """Lazy translations are made now, in the sender's language."""
    if isinstance(value, str | Promise):
        return str.__str__(str(value))
    if isinstance(value, MimeMessage):
        return {"mime": value.as_bytes(), "modern": isinstance(value, MIMEPart)}
    if isinstance(value, EmailMessage):
        return _plain(value.message())
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def _is_storable(value: Any) -> bool:
    rows: list[Any] = []
    try:
        codec.encode(value, "value", rows)
    except InvalidValue:
        return False
    return not rows


def _as_payload(mail: EmailMessage) -> dict[str, Any]:
    for method in RENDERING:
        if getattr(type(mail), method, None) not in (
            getattr(kind, method, None) for kind in (EmailMessage, EmailMultiAlternatives)
        ):
            raise UsageError(
                f"{type(mail).__name__} overrides {method}(), which a worker would not call. "
                "Send it in a step, through get_connection() of the real backend."
            )
    mail.message()  # a bad header is refused here, where the sender can see it
    usual = vars(EmailMultiAlternatives()).keys()
    attributes = {name: getattr(mail, name) for name in ("content_subtype", "encoding")} | vars(mail)
    attributes |= {name: list(map(str, attributes[name])) for name in ("to", "cc", "bcc", "reply_to")}
    attributes["extra_headers"] = {name: str(text) for name, text in mail.extra_headers.items()}
    plain = {name: _plain(value) for name, value in attributes.items() if name.strip("_") != "connection"}
    # Other attributes are for the real backend, such as a provider's tags.
    kept = {name: value for name, value in plain.items() if name in usual or _is_storable(value)}
    # Pages and logs hide what is named a secret, and a body can hold a link that resets a password.
    return {"subject": kept.pop("subject"), "to": kept.pop("to"), "secret_content": kept}


def _mime(stored: dict[str, Any]) -> MimeMessage:
    if stored["modern"]:
        return email.message_from_bytes(stored["mime"], MIMEPart, policy=email.policy.default)
    part = MIMEBase("application", "octet-stream")  # Django knows an attached part by this class
    vars(part).update(vars(email.message_from_bytes(stored["mime"])))
    return part


def _rebuilt(message: Message) -> EmailMessage:
    content = dict(message.payload["secret_content"])
    attachments, alternatives = content.pop("attachments"), content.pop("alternatives", ())
    mail = EmailMultiAlternatives(message.payload["subject"], to=message.payload["to"])
    vars(mail).update(content)
    for alternative in alternatives:
        mail.attach_alternative(*alternative)
    for attachment in attachments:
        if isinstance(attachment, dict):
            mail.attach(_mime(attachment))  # type: ignore[call-overload]
        else:
            filename, data, mimetype = attachment
            mail.attach(filename, _mime(data) if isinstance(data, dict) else data, mimetype)

    # The same on every attempt and host, so that a receiver can drop a repeat.
    domain = punycode(parseaddr(mail.from_email)[1].partition("@")[2] or "localhost")
    stable = {"Message-ID": f"<{message.id}@{domain}>", "Date": format_datetime(message.published_at)}
    given = {name.lower() for name in mail.extra_headers}
    mail.extra_headers |= {name: text for name, text in stable.items() if name.lower() not in given}
    return mail


def real_backend() -> BaseEmailBackend:
    options = config().EMAIL
    backend: BaseEmailBackend
    if not (hasattr(settings, "MAILERS") and hasattr(django_mail, "mailers")):  # since Django 6.1
        backend = django_mail.get_connection(options.backend)
    elif options.mailer and options.mailer in django_mail.mailers:
        backend = django_mail.mailers[options.mailer]
    else:
        raise UsageError("DURABLEFLOWS['EMAIL']['mailer'] must name the entry of MAILERS that really sends.")
    if isinstance(backend, EmailBackend):
        raise UsageError(
            "DURABLEFLOWS['EMAIL'] names a backend that would put each e-mail back in the outbox."
        )
    if getattr(backend, "timeout", 0) is None:  # SMTP would wait for ever
        vars(backend)["timeout"] = options.timeout
    return backend


def send_email(message: Message) -> None:
    backend = real_backend()
    try:
        sent = backend.send_messages([_rebuilt(message)])
    except (SMTPRecipientsRefused, SMTPDataError) as error:
        answers = error.recipients.values() if isinstance(error, SMTPRecipientsRefused) else [error.args]
        if all(answer[0] >= 500 for answer in answers):
            raise NonRetryableError(f"The mail server refused the e-mail for good: {error}") from error
        raise
    if sent == 0:
        raise ConnectionError(f"{type(backend).__module__} did not send the e-mail.")


def install() -> None:
    options = config().EMAIL
    outbox_handler(TOPIC, name=TOPIC, retry=options.retry, queue=options.queue)(send_email)
