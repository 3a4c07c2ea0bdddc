"""BENCHMARK_ENGINE chooses the apps. Each forked job then names its own database."""

import os
import secrets
from typing import Any

import django
from psycopg.conninfo import conninfo_to_dict

_engine = os.environ["BENCHMARK_ENGINE"]
_server = conninfo_to_dict(os.environ["DATABASE_URL"])
_tasks_apps = [] if django.VERSION >= (6, 0) else ["django_tasks"]

SECRET_KEY = secrets.token_hex()
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
INSTALLED_APPS = ["benchmarks.project.ledger"]
DATABASES: dict[str, dict[str, Any]] = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": _server.pop("dbname", "postgres"),
        **{key.upper(): _server.pop(key, "") for key in ("user", "password", "host", "port")},
        "OPTIONS": _server,
        # Otherwise the task queues would reconnect for every task. durableflows stays on the default.
        "CONN_MAX_AGE": 0 if _engine == "durableflows" else None,
    }
}

if _engine == "procrastinate":
    INSTALLED_APPS += ["procrastinate.contrib.django"]
elif _engine == "django-tasks-db":
    INSTALLED_APPS += [*_tasks_apps, "django_tasks_db"]
    TASKS = {"default": {"BACKEND": "django_tasks_db.DatabaseBackend"}}
elif _engine == "durableflows":
    INSTALLED_APPS += [
        "django.contrib.admin",
        "django.contrib.auth",
        "django.contrib.contenttypes",
        "django.contrib.messages",
        "django.contrib.sessions",
        "django.contrib.staticfiles",
        *_tasks_apps,
        "rest_framework",
        "durableflows",
    ]
    TASKS = {"default": {"BACKEND": "durableflows.contrib.tasks.DurableFlowsBackend"}}
    ROOT_URLCONF = "benchmarks.project.urls"
    ALLOWED_HOSTS = ["testserver"]
    STATIC_URL = "/static/"
    MIDDLEWARE = [
        "django.contrib.sessions.middleware.SessionMiddleware",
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
                ]
            },
        }
    ]
