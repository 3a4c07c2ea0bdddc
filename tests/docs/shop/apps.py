from django.apps import AppConfig


class ManualShopConfig(AppConfig):
    name = "tests.docs.shop"
    label = "manual_shop"  # the demo has "shop"
