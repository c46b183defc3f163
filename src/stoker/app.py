"""The app: a store, and the queues and tasks declared on it."""

import inspect
import logging
from collections.abc import AsyncIterable, Callable, Coroutine, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Unpack, cast, overload

from msgspec.structs import replace

from stoker import checks
from stoker.cache import Cache
from stoker.checks import Duration
from stoker.engine.records import PAUSED, WorkerInfo, live_workers
from stoker.engine.retention import keep_for
from stoker.errors import ConfigError
from stoker.events import Event, Events, ListenerDecorator
from stoker.foreign import prepare_foreign
from stoker.job import Job
from stoker.jobs import Jobs
from stoker.loading import origin_of
from stoker.logs import Logger
from stoker.observe.health import Health
from stoker.observe.history import History
from stoker.observe.metrics import Metrics
from stoker.options import AppOptions, JobOptions, Keep, Policy, QueueOptions, TaskOptions, cascade, checked, supported
from stoker.plugins import HOOKS
from stoker.prepared import MAX_BYTES, Prepared
from stoker.producer import Producer
from stoker.queue import Queue
from stoker.schedules.cron import Cron, zone_name
from stoker.schedules.manager import CronDecorator, Schedules
from stoker.settings import settings_from, settings_with
from stoker.stores import store_for
from stoker.stores.contract import Settings, Store
from stoker.stores.rows import FINISHED, Filter, Move, Row
from stoker.stores.urls import hide_password
from stoker.task import Task, TaskDecorator, default_name
from stoker.twins import twin
lazy from stoker.schedules.specs import CronOptions
lazy from stoker.web import AsgiApp, AsgiOptions, mounted
lazy from stoker.worker.config import WorkerConfig
lazy from stoker.worker.embedded import EmbeddedWorker


class App:
    """Connects on first use. Without a URL it uses $STOKER_URL, and without that, sqlite:///stoker.db."""

    def __init__(
        self,
        url: str | None = None,
        *,
        namespace: str = "stoker",
        store_timeout: Duration = 10,
        pool_size: int = 10,
        driver_options: Mapping[str, Any] | None = None,
        max_payload: int = 1 << 20,
        logger: Logger | None = None,
        timezone: str = "UTC",
        cache: str | None = None,
        statsd: str | None = None,
        state: str | None = None,
        **options: Unpack[AppOptions],
    ) -> None:
        self.settings = settings_from(url, namespace, store_timeout, pool_size, driver_options, state)
        if logger is not None and not all(hasattr(logger, level) for level in ("debug", "info", "warning", "error")):
            raise ConfigError(f"App: logger should have debug, info, warning and error, got {checks.shown(logger)}.")
        self.max_payload = checks.whole("App: max_payload", max_payload, most=MAX_BYTES)
        self.logger: Logger = logging.getLogger("stoker") if logger is None else logger
        self.timezone = zone_name("App: timezone", timezone)
        self.options = checked("App", options, AppOptions, also=("url", *(App.__init__.__kwdefaults__ or ())))
        supported(self.settings, "App", self.options)

        self.tasks: dict[str, Task[Any, Any, Any]] = {}
        self.declared_queues: dict[str, Queue] = {}
        self.lifespans: list[Callable[[], Any]] = []
        self.plugins: list[object] = []
        self.events = Events(self.logger)
        self.jobs = Jobs(self)
        self.schedules = Schedules(self)
        self.producer = Producer(self)
        self.revision = 0  # counts the declarations that can change a policy
        self._policies: dict[tuple[str, str | None], Policy] = {}
        self._stores: dict[None, Store] = {}
        self.cache = Cache(self, cache)
        self.health = Health(self)
        self.metrics = Metrics(self, statsd)
        self.history = History(self)

    def __repr__(self) -> str:
        return f"<App {self.url} namespace={self.namespace}>"

    @property
    def url(self) -> str:
        """The store's URL, with any password hidden."""
        return hide_password(self.settings.url)

    @property
    def namespace(self) -> str:
        return self.settings.namespace

    @cached_property
    def store(self) -> Store:
        store = store_for(self.settings)
        if store.max_value is not None and self.max_payload > store.max_value:
            raise ConfigError(
                f"App: max_payload is {self.max_payload:,}, and {store.label} holds values of up to "
                f"{store.max_value:,} bytes. Lower it."
            )
        # Two threads may get here at once, and must end up with the same database in memory.
        return self._stores.setdefault(None, self.metrics.timed(store))

    def reconfigure(self, **settings: Any) -> None:
        """Change the store's settings, and connect afresh on next use."""
        wanted = settings_with(self.settings, settings)
        self._check_declarations(wanted)
        self.close()
        self.settings = wanted
        self._revise()
        self._stores.clear()
        self.producer = Producer(self)
        self.schedules.drained.clear()
        vars(self).pop("store", None)

    def _check_declarations(self, settings: Settings) -> None:
        supported(settings, "App", self.options)
        for name, task in self.tasks.items():
            supported(settings, name, task.options)
        for name, queue in self.declared_queues.items():
            supported(settings, f"queue {name!r}", queue.options)
            if queue.pace:
                settings.need_jobs(f"The subscriber of {name!r}, with its cron= or every=,")
        if self.schedules.declared:
            settings.need_records("A schedule")

    def close(self) -> None:
        """Close idle connections. The app connects again if it is used."""
        self.history.finish()
        for store in self._stores.values():
            store.close()
        self.cache.close()
        self.metrics.close()

    aclose = twin(close)

    # Declaring.

    def queue(self, name: str, **options: Unpack[QueueOptions]) -> Queue:
        """Declare a queue, or get the one of this name."""
        name = checks.name("A queue's name", name)
        given = checked(f"queue {name!r}", options, QueueOptions)
        supported(self.settings, f"queue {name!r}", given)
        queue = self.any_queue(name)
        for option, value in given.items():
            if queue.options.get(option, value) != value:
                raise ConfigError(f"queue {name!r}: {option} is already declared as {queue.options[option]!r}.")
        if given:
            for task in self.tasks.values():
                if self.policy(task.name).queue == name:
                    task.check_policy(cascade(self.options, queue.options, given, task.options))
            queue.options.update(given)
        self.declared_queues[name] = queue
        if given:
            self._revise()
        return queue

    def any_queue(self, name: str) -> Queue:
        """The queue of this name, without declaring it: workers do not come to serve it."""
        name = checks.name("A queue's name", name)
        return self.declared_queues.get(name) or Queue(self, name)

    @overload
    def task[**P, T](
        self, function: Callable[P, Coroutine[Any, Any, T]], /, **options: Unpack[TaskOptions]
    ) -> Task[P, Coroutine[Any, Any, T], T]: ...
    @overload
    def task[**P, T](self, function: Callable[P, T], /, **options: Unpack[TaskOptions]) -> Task[P, T, T]: ...
    @overload
    def task(self, /, **options: Unpack[TaskOptions]) -> TaskDecorator: ...
    def task(self, function: Any = None, /, **options: Any) -> Any:
        """Declare a `def` or `async def` function as a task."""
        if function is None:
            checked("a task", options, TaskOptions)
            return lambda function: self.task(function, **options)
        if not callable(function) or isinstance(function, type | Task):
            raise ConfigError(f"A task should be a function, got {checks.shown(function)}. Options go by keyword.")
        name = checks.name("A task's name", options["name"] if "name" in options else default_name(function))
        task: Task[Any, Any, Any] = Task(self, function, checked(name, options, TaskOptions) | {"name": name})
        if name in self.tasks and origin_of(self.tasks[name].function) != origin_of(function):
            raise ConfigError(f"There is already a task named {name!r}. Give one of them another name=.")
        policy = self._cascade(task.options)
        task.check_policy(policy)
        self.tasks[name] = task
        self._revise()
        self.queue(policy.queue)
        return task

    def cron(self, expression: str | Cron | None = None, /, **options: Unpack[CronOptions]) -> CronDecorator:
        """Declare a task with a schedule, by a cron expression or `every=`. Above a task, it adds a schedule to it."""
        return cast(CronDecorator, self.schedules.declare(expression, options))

    def _revise(self) -> None:
        self.revision += 1
        self._policies.clear()

    def lifespan[Lifespan: Callable[[], Any]](self, function: Lifespan) -> Lifespan:
        """Declare a generator that runs once per worker process. What it yields is `current_job().context`."""
        if not (inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)):
            raise ConfigError(f"A lifespan should be a generator that yields once, got {checks.shown(function)}.")
        checks.takes("A lifespan", function)
        self.lifespans.append(function)
        return function

    def on(self, event: Event) -> ListenerDecorator:
        """Listen for an event of any job."""
        return self.events.on(event)

    def use[T](self, plugin: T) -> T:
        """Add a plugin: any object with one or both of the hooks of `Plugin`."""
        if isinstance(plugin, type) or not any(hasattr(plugin, hook) for hook in HOOKS):
            raise ConfigError(f"A plugin should be an object with {' or '.join(HOOKS)}, got {checks.shown(plugin)}.")
        self.plugins.append(plugin)
        return plugin

    # What follows from the declarations.

    def policy(self, task: str, queue: str | None = None, given: Mapping[str, Any] | None = None) -> Policy:
        """The options in force for a task's job, on its own queue or on another."""
        if not given and (known := self._policies.get((task, queue))):
            return known
        policy = self._cascade(self.tasks[task].options if task in self.tasks else {}, queue, given)
        if not given and len(self._policies) < 10_000:
            self._policies[task, queue] = policy
        return policy

    def _cascade(
        self, declared: Mapping[str, Any], queue: str | None = None, given: Mapping[str, Any] | None = None
    ) -> Policy:
        queue = queue or cascade(self.options, declared).queue
        of_queue = self.declared_queues[queue].options if queue in self.declared_queues else {}
        return cascade(self.options, of_queue, declared, given or {}, {"queue": queue})

    def retaining[MaybeMove: Move | None](self, move: MaybeMove) -> MaybeMove:
        """Turn a move that ends a job into a drop, if jobs that end so are not kept."""
        if move is not None and (row := move.new).status in FINISHED:
            move.drop |= keep_for(self.policy(row.name, row.queue), row.status) == Keep.NOTHING
        return move

    def emit(self, event: str, row: Row, start: Callable[[Coroutine[Any, Any, None]], object]) -> None:
        if event in self.events.listeners:
            self.events.emit(event, Job(self, replace(row)), start)

    # Enqueueing.

    def prepare(
        self, name: str, arguments: Mapping[str, Any] | None = None, **options: Unpack[JobOptions]
    ) -> Prepared[Any]:
        """Prepare a job for `enqueue_many` by its task's name. The task may live in another service."""
        name = checks.name("A task's name", name)
        arguments = {} if arguments is None else arguments
        if task := self.tasks.get(name):
            return (task.using(**options) if options else task).prepare_by_name(arguments)
        return prepare_foreign(self, name, arguments, options)

    def enqueue(self, name: str, arguments: Mapping[str, Any] | None = None, **options: Unpack[JobOptions]) -> Job[Any]:
        """Enqueue a job by its task's name. The task may live in another service."""
        return self.producer.send([self.prepare(name, arguments, **options)])[0]

    async def aenqueue(
        self, name: str, arguments: Mapping[str, Any] | None = None, **options: Unpack[JobOptions]
    ) -> Job[Any]:
        return (await self.producer.asend([self.prepare(name, arguments, **options)]))[0]

    def enqueue_many[T](
        self, jobs: Iterable[Prepared[T]], *, atomic: bool = True, connection: object = None
    ) -> list[Job[T]]:
        """Store up to 50,000 jobs or 64 MiB, all or none. With `atomic=False`, stream any number in batches."""
        return self.producer.send_many(jobs, atomic, connection)

    async def aenqueue_many[T](
        self,
        jobs: Iterable[Prepared[T]] | AsyncIterable[Prepared[T]],
        *,
        atomic: bool = True,
        connection: object = None,
    ) -> list[Job[T]]:
        """The same, also for an async iterable."""
        return await self.producer.asend_many(jobs, atomic, connection)

    # Looking, and working.

    def queues(self) -> list[Queue]:
        """Every queue that is declared, holds jobs or is paused, by name."""
        stored = [tally.group[0] for tally in self.store.tally(Filter(), ["queue"])] if self.settings.keeps_jobs else []
        paused = [key.removeprefix(PAUSED) for key in self.store.scan(PAUSED)] if self.settings.keeps_records else []
        names = sorted({*self.declared_queues, *stored, *paused})
        return list(map(self.any_queue, names))

    aqueues = twin(queues)

    def workers(self) -> list[WorkerInfo]:
        """The workers that are alive, and what each is running."""
        self.settings.need_records("Listing workers")
        return live_workers(self.store)

    aworkers = twin(workers)

    def worker(
        self,
        *,
        queues: Sequence[str] | None = None,
        concurrency: int = 10,
        grace: Duration = 25,
        lease: Duration = 10,
    ) -> EmbeddedWorker:
        """A worker inside this process, to use in `with` or `async with`."""
        return EmbeddedWorker(self, WorkerConfig.of(self, queues, concurrency=concurrency, grace=grace, lease=lease))

    def asgi(self, **options: Unpack[AsgiOptions]) -> AsgiApp:
        """What `stoker serve` serves, to mount in an application of your own. It is closed until it is given access."""
        return mounted(self, **options)
