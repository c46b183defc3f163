"""Reading a form's fields."""

from collections.abc import Collection

from stoker import checks
from stoker.errors import InvalidArguments
from stoker.web.dashboard.visit import Visit


def choice(visit: Visit, actions: Collection[str]) -> str:
    return checks.one_of("an action", visit.form.get("action", ""), actions)


def whole_number(visit: Visit, name: str) -> int | None:
    text = visit.form.get(name, "").strip()
    try:
        return int(text) if text else None
    except ValueError:
        raise InvalidArguments(f"{name} should be a whole number, got {text!r:.100}.") from None
