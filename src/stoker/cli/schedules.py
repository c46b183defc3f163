"""`stoker schedules`."""

from collections.abc import Sequence
lazy import difflib

import click
lazy from rich.text import Text

from stoker.app import App
from stoker.cli.output import compact, json_option, print_json, remark, say
from stoker.cli.target import app_action_and_names, described, open_app, store_options
from stoker.errors import NotFound
from stoker.masking import masked
from stoker.schedules.schedule import Schedule
from stoker.shown import raw_arguments, readable
lazy from stoker.cli.job_views import print_list
lazy from stoker.cli.tables import cell, local_time, new_console, new_table, print_fields

_ON_ALL = ("list", "pause", "resume")
_ACTIONS = (*_ON_ALL, "show", "trigger", "enable", "disable", "delete")
_STYLES = {"active": "green", "paused": "yellow", "disabled": "yellow", "broken": "red"}
_ROOM_FOR_DETAILS = 180
_EVERY_ONE = 2**31 - 1


@click.command("schedules")
@click.argument("words", metavar="[APP] [show|trigger|enable|disable|delete NAME... | pause | resume]", nargs=-1)
@store_options
@json_option
def command(words: Sequence[str], url: str | None, namespace: str | None, as_json: bool) -> None:
    """List, trigger, enable or disable schedules.

    \b
      stoker schedules shop:app
      stoker schedules show daily-report
      stoker schedules trigger daily-report
      stoker schedules pause
    """
    address, action, names = _understand(words)
    app = open_app(address, url, namespace)
    if action == "list":
        _list(app, as_json)
    elif action in _ON_ALL:
        (app.schedules.pause if action == "pause" else app.schedules.resume)()
        print_json({"paused": action == "pause"}) if as_json else say(f"{action.title()}d all schedules.")
    else:
        # All are found first, so that a misspelt name changes nothing.
        outcomes = [_act(app, action, schedule, as_json) for schedule in [_find(app, name) for name in names]]
        if as_json:
            print_json(outcomes)


def _understand(words: Sequence[str]) -> tuple[str | None, str, list[str]]:
    address, action, names = app_action_and_names(words, "schedules", _ACTIONS, _ON_ALL)
    if action in _ON_ALL and names:
        raise click.UsageError(
            f"{action} covers all schedules, and takes no name. For one, use show, disable or enable."
        )
    if action not in _ON_ALL and not names:
        raise click.UsageError(f"Name the schedule to {action}.")
    return address, action, names


def _find(app: App, name: str) -> Schedule:
    if schedule := app.schedules.snapshot(name):
        return schedule
    nearest = difflib.get_close_matches(name, [each.name for each in app.schedules.query(limit=_EVERY_ONE)], n=1)
    advice = f" Did you mean {nearest[0]!r}?" if nearest else ""
    raise NotFound(f"There is no schedule {name!r} in {described(app)}.{advice}")


def _act(app: App, action: str, schedule: Schedule, as_json: bool) -> dict[str, object]:
    outcome: dict[str, object]
    if action == "show":
        if not as_json:
            _show(app, schedule)
        return schedule.as_dict()
    if action == "trigger":
        job = schedule.trigger()
        outcome, line = job.as_dict(), f"Triggered {schedule.name}: job {job.id}."
    elif action == "delete":
        outcome, line = {"name": schedule.name, "deleted": schedule.delete()}, f"Deleted {schedule.name}."
    else:
        (schedule.enable if action == "enable" else schedule.disable)()
        outcome, line = schedule.as_dict(), f"{action.title()}d {schedule.name}."
    if not as_json:
        say(line)
    return outcome


def _timing(schedule: Schedule) -> str:
    return f"{schedule.description} ({schedule.timezone})" if schedule.cron else schedule.description


def _list(app: App, as_json: bool) -> None:
    schedules = app.schedules.query(limit=_EVERY_ONE)
    if as_json:
        print_json([schedule.as_dict() for schedule in schedules])
        return
    if not schedules:
        say(f"No schedules in {described(app)}.")
        return
    console = new_console()
    is_wide = console.width >= _ROOM_FOR_DETAILS
    headers = ["Schedule", "Status", "When", "Next ticks", "Errors", "Executed", "Last run", "Cron", "Task"]
    headers = headers if is_wide else headers[:5]
    table = new_table(*headers, numbers=["Executed", "Errors"], whole=["Status", "Next ticks", "Last run"])
    for each in schedules:
        stats = each.stats
        row = [
            cell(each.name),
            cell(each.status, _STYLES.get(each.status, "dim")),
            cell(_timing(each)),
            Text((", " if is_wide else "\n").join(map(local_time, each.next_runs(3)))),
            cell(f"{stats.errors:,}", "red" if stats.errors else "dim"),
            cell(f"{stats.executed:,}"),
            cell(local_time(each.last_run)),
            cell(each.cron),
            cell(each.task),
        ]
        table.add_row(*row[: len(headers)])
    console.print(table)
    if app.schedules.is_paused():
        remark("Note: all schedules are paused. `stoker schedules resume` ends that.")


def _show(app: App, schedule: Schedule) -> None:
    console, raw, error = new_console(), raw_arguments(schedule), schedule.last_error
    given = {
        "Arguments": readable(raw, raw, whole=True),
        "Metadata": masked(schedule.metadata),
        "Options": schedule.options,
    }
    fields = [
        ("Schedule", schedule.name),
        ("Status", cell(schedule.status, _STYLES.get(schedule.status, "dim"))),
        ("Task", schedule.task),
        ("Cron", schedule.cron),
        ("When", _timing(schedule)),
        *((label, compact(value)) for label, value in given.items() if value),
        ("Missed", schedule.missed),
        ("Overlap", "yes" if schedule.overlap else "no"),
        ("Max runs", schedule.max_runs),
        ("Next ticks", ", ".join(map(local_time, schedule.next_runs()))),
        ("Last run", local_time(schedule.last_run)),
        ("Last error", error and cell(f"{local_time(error.at)} {error.type}: {error.message}", "red")),
        ("Jobs", ", ".join(f"{count:,} {name}" for name, count in schedule.stats.items())),
    ]
    print_fields(console, fields)
    if app.settings.keeps_jobs and (runs := schedule.runs(10)):
        console.print()
        print_list(runs)
