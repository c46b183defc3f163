"""`stoker.contrib.django.project:app`. Importing it sets up the project that $DJANGO_SETTINGS_MODULE names."""

import logging
import os

import django
from django.apps import apps

from stoker.contrib.django import BACKEND_VARIABLE
from stoker.contrib.django.homes import home_of

if not apps.ready:
    django.setup()

# A worker logs each job itself, and Django would add two lines.
if (_logger := logging.getLogger("django.tasks")).level == logging.NOTSET:
    _logger.setLevel(logging.WARNING)

_home = home_of(os.environ.get(BACKEND_VARIABLE, "default"))
_home.discover()
app = _home.app
