"""`stoker.contrib.django.project:app`. Importing it sets up the project that $DJANGO_SETTINGS_MODULE names."""

import os

import django
from django.apps import apps

from stoker.contrib.django import BACKEND_VARIABLE

if not apps.ready:
    django.setup()

from stoker.contrib.django.homes import home_of

_home = home_of(os.environ.get(BACKEND_VARIABLE, "default"))
_home.discover()
app = _home.app
