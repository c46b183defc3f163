"""Tasks, their names, and the options of every level."""

import functools
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from stoker import App, Backoff, ConfigError, Keep
from stoker.testing import drain

from .tools import echo_task


def test_a_task_is_still_its_function(local):
    @local.task
    def add(a: int, b: int = 1) -> int:
        """Adds."""
        return a + b

    assert (add(1), add.__name__, add.__doc__, add.name) == (2, "add", "Adds.", f"{__name__}.add")
    assert local.jobs.query() == []


@pytest.mark.parametrize("command", [["shop/mail.py"], ["-m", "shop.mail"], ["-c", "import shop.mail"]])
def test_a_task_has_one_name_however_its_file_is_run(tmp_path, command):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/__init__.py").touch()
    source = "import stoker\n@stoker.App('memory://').task\ndef send(): ...\nprint(send.name)"
    (tmp_path / "shop/mail.py").write_text(source)
    assert subprocess.check_output([sys.executable, *command], cwd=tmp_path, text=True) == "shop.mail.send\n"


def test_two_tasks_cannot_share_a_name(local):
    echo_task(local)
    with pytest.raises(ConfigError, match="already a task named 'echo'"):
        local.task(name="echo")(lambda: None)
    assert echo_task(local, attempts=7).enqueue(1).attempts == 7  # the same definition, run again


def test_a_lambda_does_not_replace_another(local):
    local.task(lambda: 1, name="number")
    with pytest.raises(ConfigError, match="already a task named 'number'"):
        local.task(lambda: 2, name="number")


def test_other_callables_can_be_tasks(local):
    class Scale:
        def times(self, factor: int, at: timedelta) -> timedelta:
            return factor * at

        async def __call__(self, at: timedelta) -> timedelta:
            return -at

    def hidden(function):
        return functools.wraps(function)(lambda *args: function(*args))

    @hidden
    async def same(at: timedelta) -> timedelta:
        return at

    day = timedelta(1)
    assert local.task(Scale().times).apply(2, day).result() == 2 * day
    assert local.task(functools.partial(Scale().times, 3), name="thrice").apply(day).result() == 3 * day
    assert local.task(Scale(), name="negate").apply(day).result() == -day
    assert local.task(same).apply(day).result() == day


def _generator():
    yield


@pytest.mark.parametrize("function", ["name", dict, _generator, lambda: None])
def test_what_cannot_be_a_task_is_refused(local, function):
    with pytest.raises(ConfigError):
        local.task(function)
    assert local.tasks == {}


def test_options_cascade_from_app_to_job():
    app = App("memory://", attempts=2, priority=2)
    app.queue("mail", attempts=3, priority=3)
    of_task = echo_task(app, name="c", queue="mail", attempts=4, priority=4)
    tasks = [echo_task(app, name="a"), echo_task(app, name="b", queue="mail"), of_task]
    tasks += [of_task.using(attempts=5).using(priority=5), of_task, tasks[0].using(queue="mail")]
    jobs = [task.enqueue(1).refresh() for task in tasks]
    assert [(job.attempts, job.priority) for job in jobs] == [(n, n) for n in (2, 3, 4, 5, 4, 3)]


def test_a_queue_may_be_declared_after_its_tasks_were_used(local):
    echo = echo_task(local, queue="mail")
    later = echo.using(delay=1)
    assert echo.enqueue(1).priority == 0
    assert local.queue("mail", priority=9) is local.queue("mail")
    assert echo.enqueue(1).priority == later.enqueue(1).priority == 9
    with pytest.raises(ConfigError, match="priority is already declared as 9"):
        local.queue("mail", priority=1)


def test_a_later_timing_replaces_an_earlier_one(local):
    echo, soon = echo_task(local, delay=3600), datetime.now(UTC) + timedelta(seconds=60)
    assert echo.using(run_at=soon).enqueue(1).run_at == soon
    assert echo.using(run_at=soon).using(delay=0).enqueue(1).status == "waiting"
    assert drain(local, advance=60) == 2


def test_a_refused_declaration_changes_nothing(local):
    echo = echo_task(local, queue="mail")
    with pytest.raises(ConfigError, match="'valeu' is not a parameter of echo"):
        local.queue("mail", key="{valeu}")
    with pytest.raises(ConfigError, match="Did you mean 'value'"):
        echo_task(local, key="{valeu}")
    job = echo.enqueue(1)
    assert drain(local) == job.result() == 1


DECLARERS = {
    "app": lambda app, **options: App("memory://", **options),
    "queue": lambda app, **options: app.queue("q", **options),
    "task": lambda app, **options: app.task(**options),
    "queue.task": lambda app, **options: app.queue("q").task(**options),
    "using": lambda app, **options: echo_task(app).using(**options),
    "enqueue": lambda app, **options: app.enqueue("other", **options),
}


@pytest.mark.parametrize("declare", DECLARERS.values(), ids=DECLARERS)
def test_a_misspelt_option_names_the_nearest(local, declare):
    with pytest.raises(ConfigError, match=r"'atempts' is not an option of .*Did you mean 'attempts'\?"):
        declare(local, atempts=1)


@pytest.mark.parametrize(
    "options",
    [
        {"attempts": 0},
        {"attempts": True},
        {"attempts": lambda: 3},
        {"priority": 2**31},
        {"priority": 1.5},
        {"delay": -1},
        {"delay": float("nan")},
        {"delay": "5"},
        {"run_at": datetime(2030, 1, 1)},
        {"delay": 1, "run_at": datetime(2030, 1, 1, tzinfo=UTC)},
        {"timeout": 0},
        {"key": "{"},
        {"key": "\ud800"},
        {"backoff": 5},
        {"fatal": ValueError()},
        {"on_crash": "skip"},
        {"keep_failed": 5},
        {"key_concurrency": 0},
    ],
    ids=lambda options: re.sub(" at 0x[0-9a-f]+", "", ascii(options)),
)
def test_a_bad_option_is_named_at_every_level(local, options):
    for declare in DECLARERS.values():
        with pytest.raises(ConfigError, match=next(iter(options))):
            declare(local, **options)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda app: app.queue(""),
        lambda app: app.queue("q", connection=object()),
        lambda app: app.queue("q").task(queue="other"),
        lambda app: echo_task(app).using(attempts=lambda job: 1),
        lambda app: echo_task(app, keep_completed=Keep(days=1)),
        lambda app: echo_task(app, key="constant"),
        lambda app: app.lifespan(lambda: None),
        lambda app: app.on("complete"),
        lambda app: app.use(object()),
        lambda app: app.worker(concurrency=0),
        lambda app: app.worker(queues=[]),
        lambda app: Backoff.fixed(-1),
        lambda app: Backoff.exponential(1, jitter=2),
        lambda app: Keep(days=-1),
        lambda app: Keep(count=1.5),
    ],
)
def test_misuse_is_a_config_error(local, misuse):
    with pytest.raises(ConfigError):
        misuse(local)
