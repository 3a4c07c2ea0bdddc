"""Sets up the e-mail and webhook handlers from the settings."""

from contextlib import suppress

from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver

from durableflows.contrib import mail, webhooks


def install() -> None:
    with suppress(ImproperlyConfigured):  # check_settings() reports it
        mail.install()
        webhooks.install()


@receiver(setting_changed)
def _install_again(setting: str, **_: object) -> None:
    if setting == "DURABLEFLOWS":
        install()
