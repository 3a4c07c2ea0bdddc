from django.apps import AppConfig


class Config(AppConfig):
    name = "tests.tasks.app"
    label = "tasks_app"
