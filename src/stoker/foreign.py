"""Jobs for tasks that this app does not declare, such as those of another service."""

from collections.abc import Mapping
from typing import Any

from stoker.codec import check_size, encode_plain_arguments, plain_json_values
from stoker.engine import uniques
from stoker.engine.formats import Notes
from stoker.options import JobOptions, checked, supported
from stoker.prepared import Envelope, Prepared
from stoker.stores.rows import MAIN_LANE
from stoker.templates import unique_key
lazy from stoker.app import App


def prepare_foreign(app: App, name: str, arguments: Mapping[str, Any], options: Mapping[str, Any]) -> Prepared[Any]:
    supported(app.settings, name, given := checked(name, options, JobOptions))
    envelope = Envelope.of(app, name, given)
    payload = encode_plain_arguments(name, arguments)
    check_size(f"{name}: the arguments", payload, app.max_payload)
    envelope.is_foreign, envelope.lane = True, MAIN_LANE
    notes = Notes(has_parents=bool(envelope.after))
    if rule := envelope.policy.unique:
        notes.unique = uniques.record_for(name, unique_key(rule, plain_json_values(payload), {}))
    return Prepared(envelope, payload, notes.encode())
