"""The orders demo. Every variable is optional; see .env.example."""

import base64
import hashlib

import environ

from orders_demo.environment import database, number, read_dotenv, secret

read_dotenv()
env = environ.Env()

DATABASES = {"default": database(env.str("DATABASE_URL", ""))}
SECRET_KEY = secret("SECRET_KEY")
DEBUG = env.bool("DEBUG", False)
ALLOWED_HOSTS = [host.strip() for host in env.list("ALLOWED_HOSTS", default=["localhost", "127.0.0.1"])]

# The simulated providers: the share of requests that fail, and the seconds that one takes on average.
PROVIDER_FAILURE_RATE = number("PROVIDER_FAILURE_RATE", default=0.1, most=1)
PROVIDER_LATENCY = number("PROVIDER_LATENCY", default=0.1, most=20)

# E-mail and the accountant's webhook both go through the outbox, so neither leaves before its commit.
EMAIL_BACKEND = "durableflows.contrib.mail.EmailBackend"
DEFAULT_FROM_EMAIL = "shop@example.com"
WEBHOOK_SECRET = "whsec_" + base64.b64encode(hashlib.sha256(secret("WEBHOOK_KEY").encode()).digest()).decode()
_webhook = {"url": env.str("WEBHOOK_URL", ""), "secret": WEBHOOK_SECRET, "topics": "order.shipped"}
DURABLEFLOWS = {
    "EMAIL": {"backend": "django.core.mail.backends.console.EmailBackend"},
    "WEBHOOKS": {"accountant": _webhook | {"retry": {"initial": 1}}} if _webhook["url"] else {},
}
REST_FRAMEWORK = {"DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"]}

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "durableflows",
    "orders_demo.providers",
    "orders_demo.shop",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "django.template.context_processors.request",
            ],
        },
    },
]
ROOT_URLCONF = "orders_demo.urls"
STATIC_URL = "static/"
WHITENOISE_USE_FINDERS = True  # no collectstatic step
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"

# With DEBUG off, Django would only mail a request's traceback.
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"stderr": {"class": "logging.StreamHandler"}},
    "loggers": {"django.request": {"handlers": ["stderr"], "level": "ERROR", "propagate": False}},
}
