from importlib import import_module

from django.apps import AppConfig
from django.utils.module_loading import autodiscover_modules


class DurableFlowsConfig(AppConfig):
    name = "durableflows"
    verbose_name = "Durable flows"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        import_module("durableflows.checks")
        import_module("durableflows.engine.guard").install()
        import_module("durableflows.contrib.logs").install()
        import_module("durableflows.contrib.ready_handlers").install()
        autodiscover_modules("workflows")
