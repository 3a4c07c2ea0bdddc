"""The orders demo, with the soak's own app. The soak sets the variables."""

import os
import time

import time_machine

from orders_demo import settings as demo
from orders_demo.settings import *  # noqa: F403

INSTALLED_APPS = [*demo.INSTALLED_APPS, "chaos"]
DURABLEFLOWS = {"LEASE": float(os.environ["CHAOS_LEASE"])}
EMAIL_BACKEND = "django.core.mail.backends.dummy.EmailBackend"
PROVIDER_FAILURE_RATE = 0.02
PROVIDER_LATENCY = 0.005

if skew := float(os.environ.get("CHAOS_SKEW", 0)):
    time_machine.travel(time.time() + skew).start()
