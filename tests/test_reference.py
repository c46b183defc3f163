"""The reference pages name everything that is public: docs/api.md the library, and docs/cli.md the commands."""

import ast
import inspect
import re
from pathlib import Path

import click
import pytest

import stoker
from stoker import App, Backoff, Cron, Keep, testing
from stoker.cli import COMMANDS, main
from stoker.messages.calls import PushOptions
from stoker.messages.subscribers import SubscriberOptions
from stoker.options import AppOptions, JobOptions, Policy, QueueOptions, TaskOptions
from stoker.schedules.query import ScheduleFilters
from stoker.schedules.specs import ScheduleOptions
from stoker.search import Filters
from stoker.web import AsgiOptions

DOCS = Path(__file__).parents[1] / "docs"
LEVELS = {"app": AppOptions, "queue": QueueOptions, "task": TaskOptions, "job": JobOptions}

# Members that only other parts of Stoker use, by the heading of their owner. Any other member must be on the page.
INTERNAL = {
    "Members": "any_queue declared_queues emit events history lifespans options plugins policy producer retaining "
    "revision settings store",
    "Task": "apply_async check_policy delay encode_result is_async key_of options prepare_by_name signature tie",
    "Queue": "claims holds leases options pace prepare_json",
    "Job": "get",
    "RunningJob": "",
    "Delivery": "",
    "app.jobs": "change settle",
    "app.schedules": "declare declared drained snapshot",
    "Schedule": "",
    "app.cache": "close declared loads logger start_afresh",
    "Cached": "",
    "app.health": "declared start_afresh workers",
    "app.metrics": "backlog close collect describe has_statsd keeps_changes keeps_samples leave_to_supervisor "
    "on_change registry send_gauges start_afresh take_changes timed",
}


def section(page, heading=""):
    """The text under a heading, up to the next of its rank. Without one, the whole page."""
    text = (DOCS / page).read_text("utf-8")
    if not heading:
        return text
    found = re.search(rf"^(##+) {re.escape(heading)}\n(.*?)(?=^\1 |^## |\Z)", text, re.M | re.S | re.I)
    assert found, f"{page} has no heading {heading!r}."
    return found[2]


def missing(names, text):
    """The names that are in none of the text's code."""
    code = " ".join(re.findall(r"`+([^`]+)`+", text))
    return sorted(set(names) - set(re.findall(r"[\w-]+", code)))


def table(heading):
    """The other cells of each row, by every name in its first cell."""
    rows = [line.strip("| ").split(" | ") for line in section("api.md", heading).splitlines() if line[:3] == "| `"]
    return {name: cells for first, *cells in rows for name in re.findall(r"`(\w+)`", first)}


def value_of(cell):
    return eval(cell.strip("`"), {"Backoff": Backoff, "Keep": Keep})


def members_of(owner):
    """Its public members, without the async twins, which the page covers with one rule."""
    names = {name for name in dir(owner) if not name.startswith("_")}
    return {name for name in names if not (name.startswith("a") and name[1:] in names)}


@pytest.fixture(scope="module")
def members():
    app = App("memory://")

    def double(n: int) -> int:
        return 2 * n

    owners = {
        "Members": app,
        "Task": app.task(double),
        "Queue": app.queue("default"),
        "Job": stoker.Job,
        "Delivery": stoker.Delivery,
        "Schedule": stoker.Schedule,
        "Cached": app.cache.cached(double, key="{n}"),
        **{f"app.{part}": getattr(app, part) for part in ("jobs", "schedules", "cache", "health", "metrics")},
    }
    found = {heading: members_of(owner) for heading, owner in owners.items()}
    return found | {"RunningJob": members_of(stoker.RunningJob) - found["Job"]}


def test_every_exported_name_is_listed():
    page = section("api.md")
    headings = re.findall(r"^## (\w+)$", page, re.M)
    assert missing({*stoker.__all__, *testing.__all__} - {*headings}, page) == []


def test_every_name_for_django_is_listed():
    # From its source, since it cannot be imported without Django.
    source = (Path(stoker.__file__).parent / "contrib/django/__init__.py").read_text("utf-8")
    names = ast.literal_eval(re.search(r"^__all__ = (\[.*?\])", source, re.M | re.S)[1])
    assert missing(names, section("api.md", "Other modules")) == []


@pytest.mark.parametrize("heading", INTERNAL)
def test_every_member_is_listed(heading, members):
    assert missing(members[heading] - set(INTERNAL[heading].split()), section("api.md", heading)) == []


@pytest.mark.parametrize("heading", INTERNAL)
def test_every_listed_call_exists(heading, members):
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", section("api.md", heading), re.M))
    listed = set(re.findall(r"`@?(\w+)\(", first_cells)) - {"task"}  # a Task is called by this name
    assert listed - members[heading] == set()


def test_the_arguments_of_app_have_their_defaults():
    parameters = inspect.signature(App).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.kind is not each.VAR_KEYWORD}
    assert {name: value_of(cells[0]) for name, cells in table("Arguments").items()} == defaults


def test_every_option_says_where_it_can_be_set():
    options = {option for level in LEVELS.values() for option in level.__annotations__}
    places = {option: [name for name, level in LEVELS.items() if option in level.__annotations__] for option in options}
    assert {option: cells[1].split(", ") for option, cells in table("Options").items()} == places


def test_the_options_have_their_defaults():
    rows = table("Options")
    assert Policy(**{option: value_of(rows[option][0]) for option in Policy.__slots__}) == Policy()


@pytest.mark.parametrize(
    ("heading", "keywords"),
    [
        ("Members", AsgiOptions.__annotations__),
        ("Members", inspect.signature(App.worker).parameters.keys() - {"self"}),
        ("Queue", PushOptions.__annotations__),
        ("Queue", SubscriberOptions.__annotations__.keys() - QueueOptions.__annotations__),
        ("app.jobs", Filters.__annotations__),
        ("app.schedules", ScheduleOptions.__annotations__),
        ("app.schedules", ScheduleFilters.__annotations__),
        ("Other types", inspect.signature(Cron).parameters),
    ],
)
def test_every_other_keyword_is_listed(heading, keywords):
    assert missing(keywords, section("api.md", heading)) == []


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_its_actions_and_flags_where_the_table_links(name):
    link = re.search(rf"^\| \[`{name}`\]\(([\w.]*)#?([\w-]*)\)", section("cli.md"), re.M)
    assert link, f"The table of commands lacks {name}."
    text = section(link[1] or "cli.md", link[2].replace("-", " "))

    words = set()
    for parameter in main.get_command(click.Context(main), name).params:
        words.update(parameter.opts if isinstance(parameter, click.Option) else re.findall("[a-z]+", parameter.metavar))
    # These mean the same everywhere, so the page explains them once.
    shared = words & {"--url", "--namespace", "--json"}
    assert missing(words - shared, text) + missing(shared, section("cli.md")) == []


def test_the_readme_links_to_every_page():
    readme = (DOCS.parent / "README.md").read_text("utf-8")
    pages = [page.relative_to(DOCS.parent).as_posix() for page in DOCS.rglob("*.md")]
    assert [page for page in pages if f"]({page})" not in readme] == []


def test_a_name_counts_only_as_a_whole_word_of_code():
    text = "Use `retry_failed()` to retry, with `--max-jobs N`."
    assert missing(["retry_failed", "--max-jobs", "retry", "--max"], text) == ["--max", "retry"]
