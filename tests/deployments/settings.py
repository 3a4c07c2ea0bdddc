"""A small project whose settings come from the test, as JSON."""

import json
import os

SECRET_KEY = "only-for-tests"
ALLOWED_HOSTS = ["127.0.0.1"]
ROOT_URLCONF = "tests.deployments.web"
INSTALLED_APPS = ["durableflows", "tests.app"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
globals().update(json.loads(os.environ["DEPLOYMENT_SETTINGS"]))
