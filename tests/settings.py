"""Settings for the tests, and for the worker processes that they spawn.

DATABASE_URL                  the server; conftest.py starts the embedded one when it is not set
DURABLEFLOWS_TEST_DATABASES   JSON, alias -> database name: how a spawned process finds the test databases
DURABLEFLOWS_TEST_SETTINGS    JSON that becomes the DURABLEFLOWS setting
"""

import json
import os
import secrets

from orders_demo.environment import database


def _test_database(alias):
    entry = database(os.environ.get("DATABASE_URL") or "postgresql:///postgres")
    # Several pytest processes may share one server.
    entry["TEST"] = {"NAME": f"test_flows_{secrets.token_hex(4)}_{alias}", "DEPENDENCIES": []}
    if name := json.loads(os.environ.get("DURABLEFLOWS_TEST_DATABASES", "{}")).get(alias):
        entry["NAME"] = name
    return entry


DATABASES = {alias: _test_database(alias) for alias in ("default", "shard")}
DURABLEFLOWS = json.loads(os.environ.get("DURABLEFLOWS_TEST_SETTINGS", "{}"))

SECRET_KEY = "only-for-tests"
ALLOWED_HOSTS = ["localhost", "127.0.0.1"]
ROOT_URLCONF = "tests.urls"
STATIC_URL = "/static/"
USE_TZ = True
TIME_ZONE = "UTC"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
# The test runner swaps the backend only in its own process, and spawned workers must send no mail.
EMAIL_BACKEND = "django.core.mail.backends.locmem.EmailBackend"

PROVIDER_FAILURE_RATE = 0.0
PROVIDER_LATENCY = 0.0
WEBHOOK_SECRET = "whsec_" + "a" * 44

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "rest_framework",
    "durableflows",
    "tests.app",
    "tests.docs.shop",
    "orders_demo.providers",
    "orders_demo.shop",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
        },
    },
]
