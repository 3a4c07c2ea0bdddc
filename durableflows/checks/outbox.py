"""Checks that workers can send the e-mail that goes through the outbox."""

from typing import Any

from django.conf import settings
from django.core import checks
from django.core.exceptions import ImproperlyConfigured

from durableflows.contrib import mail
from durableflows.exceptions import UsageError


@checks.register("durableflows")
def check_email(**_: Any) -> list[checks.CheckMessage]:
    used = [each.get("BACKEND") for each in getattr(settings, "MAILERS", {}).values()]
    used = used or [getattr(settings, "EMAIL_BACKEND", None)]
    try:
        if f"{mail.__name__}.{mail.EmailBackend.__name__}" in used:
            mail.real_backend()
    except ImproperlyConfigured:
        pass  # check_settings() reports it
    except (ImportError, UsageError) as error:
        hint = "In DURABLEFLOWS['EMAIL'], name the backend or the mailer that really sends."
        return [checks.Error(f"Workers could send no e-mail: {error}", hint, id="durableflows.E030")]
    return []
