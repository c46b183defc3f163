"""The entry in INSTALLED_APPS."""

from importlib import import_module

from django.apps import AppConfig


class StokerConfig(AppConfig):
    name = "stoker.contrib.django"
    label = "stoker"

    def ready(self) -> None:
        import_module(f"{self.name}.homes")  # which must hear of every connection, from the first
