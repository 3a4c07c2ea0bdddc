"""The pages in Django's admin."""

from django.contrib import admin

from durableflows.admin.mixin import WorkflowRunsMixin
from durableflows.admin.routes import register

__all__ = ["WorkflowRunsMixin", "register"]

register(admin.site)
