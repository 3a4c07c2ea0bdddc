"""A project unlike the tests' own: naive times, its own user and admin site, German numbers, and no DRF."""

import sys

from tests.settings import *  # noqa: F403
from tests.settings import DATABASES, INSTALLED_APPS

sys.modules["rest_framework"] = None  # importing it now fails

INSTALLED_APPS = [*(app for app in INSTALLED_APPS if app.startswith("django.")), "durableflows", __package__]
DATABASES = {"default": DATABASES["default"] | {"ATOMIC_REQUESTS": True}}
AUTH_USER_MODEL = "project.Person"
ROOT_URLCONF = f"{__package__}.urls"
USE_TZ = False
TIME_ZONE = "Asia/Kolkata"
LANGUAGE_CODE = "de"
USE_THOUSAND_SEPARATOR = True
