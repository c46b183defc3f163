"""$SHOP holds the database and the backend's options, as JSON."""

import json
import os
from importlib.util import find_spec

_given = json.loads(os.environ["SHOP"])
if "mysql" in _given["database"]["ENGINE"] and not find_spec("MySQLdb"):
    import pymysql

    pymysql.install_as_MySQLdb()

SECRET_KEY = "only for tests"
ALLOWED_HOSTS = ["127.0.0.1"]
ROOT_URLCONF = "urls"
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
INSTALLED_APPS = ["stoker.contrib.django", "shop"]
if _given.get("has_users"):
    INSTALLED_APPS += ["django.contrib.auth", "django.contrib.contenttypes"]
SESSION_ENGINE = "django.contrib.sessions.backends.signed_cookies"
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
]
DATABASES = {"default": _given["database"], **_given.get("more_databases", {})}
TASKS = {
    "default": {
        "BACKEND": "stoker.contrib.django.StokerBackend",
        "QUEUES": ["default", "mail"],
        "OPTIONS": {"attempts": 2, "tasks": {"shop.tasks.stubborn": {"attempts": 4}}, **_given.get("options", {})},
    },
    "immediate": {"BACKEND": "django.tasks.backends.immediate.ImmediateBackend"},
}
