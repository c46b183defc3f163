"""`app.metrics`."""

import atexit
import functools
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

lazy from prometheus_client import generate_latest
lazy from prometheus_client.metrics_core import Metric as Family

from stoker.errors import ConfigError, InvalidArguments, StokerError, Unsupported
from stoker.forks import start_in_each_process
from stoker.observe import catalogue, naming
from stoker.observe.backlog import Backlog
from stoker.observe.registry import MOST_NAMES, Change, Kind, Labels, Metric, Registry, Series
from stoker.twins import twin
lazy from stoker.app import App
lazy from stoker.observe.prometheus import families
lazy from stoker.observe.statsd import Sender, parse_address
lazy from stoker.stores.contract import Store

GivenLabels = Mapping[str, object] | None

_TIMED_CALLS = ("add", "exchange", "consume", "heartbeat", "change", "get")
_METHODS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}
_WAIT_FOR_QUEUES = 3.0  # well within Prometheus's own ten seconds


class Metrics:
    """Labels are given as a dict, or by keyword. Recording never waits for the store or the network."""

    def __init__(self, app: App, statsd: str | None) -> None:
        self._app = app
        self.registry = Registry(self._warn)
        self.backlog = Backlog(app)
        self._declared: dict[tuple[object, Kind], Metric] = {}
        self._sender: Sender | None = None
        start_in_each_process(self)
        if statsd is not None:
            self._sender = Sender(parse_address(statsd), self.take_changes, self._warn)
            self.registry.keeps_changes = self.registry.keeps_samples = True
            self.registry.on_change = self._sender.start
        _everyones.add(self)

    def start_afresh(self) -> None:
        self._cache_lock = threading.RLock()
        self._cache_seen = 0, 0

    def _warn(self, message: str) -> None:
        self._app.logger.warning(message)

    @property
    def has_statsd(self) -> bool:
        return self._sender is not None

    def close(self) -> None:
        """Send what is buffered."""
        if self._sender is not None:
            self._count_cache()
            self._sender.stop()

    # The user's own.

    def increment(self, name: str, value: float = 1, labels: GivenLabels = None, **more: object) -> None:
        """Add to a counter."""
        if (amount := naming.number(name, value)) < 0:
            raise InvalidArguments(f"The counter {name!r} cannot go down, got {value}. Use a gauge.")
        self._record(self._metric(name, "counter"), amount, labels, more)

    def gauge(self, name: str, value: float, labels: GivenLabels = None, **more: object) -> None:
        """Set a gauge. Among a worker's processes, the latest value counts."""
        self._record(self._metric(name, "gauge"), naming.number(name, value), labels, more)

    def histogram(
        self,
        name: str,
        value: float,
        labels: GivenLabels = None,
        *,
        buckets: Iterable[float] | None = None,
        **more: object,
    ) -> None:
        """Add a value to a histogram. Its first use fixes its buckets, which by default suit seconds."""
        self._record(self._metric(name, "histogram", buckets), naming.number(name, value), labels, more)

    @contextmanager
    def timer(self, name: str, labels: GivenLabels = None, **more: object) -> Iterator[None]:
        """Add the seconds that a block takes to a histogram, also if it raises."""
        metric, pairs = self._metric(name, "histogram"), naming.labelled(name, labels, more)
        began = time.perf_counter()
        try:
            yield
        finally:
            self.registry.record(metric, pairs, time.perf_counter() - began)

    def _record(self, metric: Metric, value: float, labels: GivenLabels, more: Mapping[str, object]) -> None:
        pairs = naming.labelled(metric.dotted, labels, more) if more or labels is not None else ()
        self.registry.record(metric, pairs, value)

    def _metric(self, name: str, kind: Kind, buckets: Iterable[float] | None = None) -> Metric:
        known = self._declared.get((name, kind)) if isinstance(name, str) else None
        if known is not None and buckets is None:
            return known
        bounds = () if kind != "histogram" else catalogue.SECONDS if buckets is None else naming.bounds(name, buckets)
        if known is not None and known.buckets == bounds:
            return known
        metric = naming.metric_named(name, kind, bounds)
        if conflict := self.registry.conflict(metric):
            raise ConfigError(conflict)
        if len(self._declared) < 2 * MOST_NAMES:
            self._declared[name, kind] = metric
        return metric

    # Stoker's own.

    def request(self, method: str, route: str, status: int, seconds: float) -> None:
        """Count an HTTP request. `route` is a template such as "/users/{id}", never the path itself."""
        self.registry.record(catalogue.REQUEST_TIME, _request_labels(method, route, status), seconds)

    def timed(self, store: Store) -> Store:
        """Have this store's calls timed from now on."""
        for call in _TIMED_CALLS:
            if call not in vars(store):
                setattr(store, call, self._timing(getattr(store, call), (("call", call),)))
        return store

    def _timing(self, call: Callable[..., Any], labels: Labels) -> Callable[..., Any]:
        record, now = self.registry.record, time.perf_counter
        self.registry.declare(catalogue.STORE_TIME, labels)
        self.registry.declare(catalogue.STORE_ERRORS, labels)

        def timed(*args: Any, **kwargs: Any) -> Any:
            began = now()
            try:
                return call(*args, **kwargs)
            except StokerError as error:
                record(catalogue.STORE_ERRORS, labels, not isinstance(error, Unsupported))
                raise
            finally:
                record(catalogue.STORE_TIME, labels, now() - began)

        return timed

    def _count_cache(self) -> None:
        cache = self._app.cache
        if self._cache_seen != (cache.hits, cache.misses):
            with self._cache_lock:
                before, self._cache_seen = self._cache_seen, (cache.hits, cache.misses)
                self.registry.record(catalogue.CACHE_HITS, (), max(self._cache_seen[0] - before[0], 0))
                self.registry.record(catalogue.CACHE_MISSES, (), max(self._cache_seen[1] - before[1], 0))

    def _gauges(self) -> list[Change]:
        found: list[tuple[Metric, Labels, float]] = []
        if workers := list(self._app.health.workers):
            found.append((catalogue.CONSUMING, (), not any(vitals.trouble() for vitals in workers)))
        try:
            queues = self.backlog.read(_WAIT_FOR_QUEUES)
        except Unsupported:
            pass
        except StokerError, TimeoutError:
            found.append((catalogue.STORE_UP, (), 0))
        else:
            found.append((catalogue.STORE_UP, (), 1))
            now = self._app.store.clock.estimate()
            for queue, state in queues.items():
                labels = (("queue", queue),)
                found += [(catalogue.DEPTH, (*labels, ("status", status)), n) for status, n in state.counts.items()]
                if queue != catalogue.OTHER:
                    found.append((catalogue.OLDEST, labels, state.age(now)))
                    found += [(catalogue.PAUSED, labels, state.is_paused), (catalogue.WORKERS, labels, state.workers)]
        return [(metric, labels, Series(float(value))) for metric, labels, value in found]

    # Passing them on.

    def collect(self) -> list[Family]:
        """This makes it a collector, which a registry of prometheus-client can `register`."""
        gauges = self._gauges()
        self._count_cache()
        self.registry.declare(catalogue.CACHE_HITS)
        self.registry.declare(catalogue.CACHE_MISSES)
        return families([*self.registry.totals(), *gauges])

    def describe(self) -> list[Family]:
        """Nothing, so that registering does not reach the store."""
        return []

    def render(self) -> str:
        """What /metrics answers, in Prometheus's text format."""
        return generate_latest(self).decode()

    arender = twin(render)

    def send_gauges(self) -> None:
        """Send StatsD what a scrape would read from the store."""
        if self._sender is not None:
            self._sender.send(self._gauges())

    def leave_to_supervisor(self) -> None:
        """In a worker's child: from now on `take_changes` is the only way out."""
        self._sender, sender = None, self._sender
        self.registry.keeps_changes, self.registry.on_change = True, None
        self.take_changes()  # made by importing the app, which the supervisor has done too
        if sender is not None:
            sender.stop()

    def take_changes(self) -> list[Change]:
        self._count_cache()
        return self.registry.take_changes()


@functools.lru_cache(2_000)
def _request_labels(method: str, route: str, status: int) -> Labels:
    given = {"method": method if method in _METHODS else catalogue.OTHER, "route": route, "status": status}
    return naming.labelled("a request", None, given)


_everyones: weakref.WeakSet[Metrics] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    for metrics in list(_everyones):
        metrics.close()
