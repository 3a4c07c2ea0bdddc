"""An outbox handler for each entry of DURABLEFLOWS["WEBHOOKS"], signed as Standard Webhooks specifies."""

import hmac
import json
import ssl
import time
from base64 import b64encode
from collections.abc import Iterable
from email.utils import mktime_tz, parsedate_tz
from functools import cache
from http.client import HTTPException
from urllib.request import HTTPHandler, HTTPSHandler, OpenerDirector, ProxyHandler, Request

from durableflows import codec
from durableflows.conf import config
from durableflows.exceptions import DurableFlowsError, NonRetryableError, RetryAfter
from durableflows.outbox import Message, outbox_handler
from durableflows.store import outbox

HANDLER_PREFIX = "durableflows.webhook."
SHORTEST_WAIT, LONGEST_WAIT = 1, 24 * 3600  # whatever Retry-After asks for


class WebhookError(DurableFlowsError):
    """A webhook was not accepted. The text holds neither the address nor anything that the receiver wrote."""


class WebhookGone(WebhookError, NonRetryableError):
    """The receiver answered 410: it wants no more."""


@cache
def _opener() -> OpenerDirector:
    """Has no handler for redirects or errors, so every answer comes back as it is."""
    opener = OpenerDirector()
    for handler in (ProxyHandler(), HTTPHandler(), HTTPSHandler(context=ssl.create_default_context())):
        opener.add_handler(handler)
    return opener


def signature(keys: Iterable[bytes], message_id: str, timestamp: int, body: bytes) -> str:
    """The value of the webhook-signature header."""
    signed = f"{message_id}.{timestamp}.".encode() + body
    return " ".join(f"v1,{b64encode(hmac.digest(key, signed, 'sha256')).decode()}" for key in keys)


def _request(name: str, message: Message) -> Request:
    webhook, sent_at = config().WEBHOOKS[name], int(time.time())
    event = {
        "type": message.topic,
        "timestamp": message.published_at.isoformat(),
        "data": codec.to_plain(message.payload),
    }
    body = json.dumps(event, separators=(",", ":")).encode()
    headers = {
        "User-Agent": "durableflows",
        **webhook.headers,
        "Content-Type": "application/json",
        "webhook-id": str(message.id),
        "webhook-timestamp": str(sent_at),
        "webhook-signature": signature(webhook.secret, str(message.id), sent_at, body),
    }
    return Request(webhook.url, body, headers, method="POST")


def _asked_wait(retry_after: str) -> float | None:
    """Retry-After is a number of seconds or a date."""
    try:
        date = None if retry_after.isdigit() else parsedate_tz(retry_after)
        wait = mktime_tz(date) - time.time() if date else int(retry_after)
    except (ValueError, OverflowError):
        return None
    return min(max(wait, SHORTEST_WAIT), LONGEST_WAIT)


def send(name: str, message: Message) -> None:
    """Makes one attempt. The answer's body is never read."""
    try:
        with _opener().open(_request(name, message), timeout=config().WEBHOOKS[name].timeout) as answer:
            status, wait = answer.status, _asked_wait(answer.headers.get("Retry-After", "").strip())
    except HTTPException as error:  # its text would quote the answer
        status, wait, problem = 0, None, f"gave no valid HTTP answer ({type(error).__name__})"
    except OSError as error:
        status, wait, problem = 0, None, f"gave no answer ({getattr(error, 'reason', error)})"
    else:
        if 200 <= status < 300:
            return
        problem = f"answered {status}" + (", and redirects are not followed" if 300 <= status < 400 else "")

    text = f"Webhook {name!r} {problem}."
    if status == 410:
        raise WebhookGone(text)
    raise WebhookError(text) if wait is None else RetryAfter(wait, text)


def _install_one(name: str) -> None:
    webhook = config().WEBHOOKS[name]

    # The socket's timeout is for each wait. The step's also ends an answer that trickles in.
    @outbox_handler(
        *webhook.topics,
        name=HANDLER_PREFIX + name,
        retry=webhook.retry,
        timeout=3 * webhook.timeout,
        queue=webhook.queue,
    )
    def send_webhook(message: Message) -> None:
        send(name, message)


def install() -> None:
    for earlier in outbox.subscriptions():
        if earlier.handler.startswith(HANDLER_PREFIX):
            outbox.subscribe(earlier.handler, (), earlier.queue)
    for name in config().WEBHOOKS:
        _install_one(name)
