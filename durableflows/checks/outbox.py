"""Sets up the ready-made outbox handlers from the settings, and checks them."""

from contextlib import suppress
from typing import Any

from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.utils.module_loading import import_string

from durableflows.conf import config
from durableflows.contrib import mail, webhooks


@receiver(setting_changed)
def install_handlers(setting: str = "DURABLEFLOWS", **_: object) -> None:
    if setting == "DURABLEFLOWS":
        with suppress(ImproperlyConfigured):  # check_settings() reports it
            mail.install()
            webhooks.install()


@checks.register("durableflows")
def check_email(**_: Any) -> list[checks.CheckMessage]:
    try:
        backend = import_string(config().EMAIL.backend)
    except ImproperlyConfigured:
        return []
    except ImportError as error:
        problem = f"cannot be loaded: {error}"
    else:
        if not (isinstance(backend, type) and issubclass(backend, mail.EmailBackend)):
            return []
        problem = "would put each e-mail back in the outbox."
    hint = "Name the backend that really sends, such as 'django.core.mail.backends.smtp.EmailBackend'."
    return [checks.Error(f"DURABLEFLOWS['EMAIL']['backend'] {problem}", hint, id="durableflows.E030")]


install_handlers()
