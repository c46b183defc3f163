"""`app.health`."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Literal, TypedDict, overload
lazy import asyncio

from stoker import checks
from stoker.checks import Duration
from stoker.errors import ConfigError
from stoker.forks import start_in_each_process
from stoker.loading import origin_of
from stoker.observe.checking import Attempt, Check, Loop, Result, unhealthy
lazy from stoker.app import App
lazy from stoker.observe.vitals import Vitals

Probe = Literal["live", "ready"]

_BUILT_IN = ("store", "cache", "queues", "worker", "loop")
_TIMEOUT = 5.0


class HealthReport(TypedDict):
    status: Literal["healthy", "unhealthy"]
    checks: dict[str, dict[str, Any]]
    timestamp: str


class Health:
    def __init__(self, app: App) -> None:
        self._app = app
        self.declared: dict[str, Check] = {}
        self._max_depth: int | None = None
        self._max_age: float | None = None
        # A backlog or a cache that is down is no reason to take a process out of service.
        self._built_in = {
            "store": Check(self._ping_store, _TIMEOUT, ["ready"], is_ours=True),
            "cache": Check(self._ping_cache, _TIMEOUT, [], is_ours=True),
            "queues": Check(self._look_at_queues, _TIMEOUT, [], is_ours=True),
        }
        start_in_each_process(self)

    def start_afresh(self) -> None:
        self.workers: list[Vitals] = []  # those that are running in this process

    def configure(
        self, *, max_depth: int | None = None, max_age: Duration | None = None, timeout: Duration | None = None
    ) -> None:
        """Set when a declared queue's backlog is unhealthy, or the timeout of the built-in checks."""
        if max_depth is not None:
            self._max_depth = checks.whole("health: max_depth", max_depth, least=0)
        if max_age is not None:
            self._max_age = checks.seconds("health: max_age", max_age)
        if timeout is not None:
            for check in self._built_in.values():
                check.timeout = checks.seconds("health: timeout", timeout, allow_zero=False)

    @overload
    def check[Function: Callable[[], object]](self, name: Function, /) -> Function: ...
    @overload
    def check[Function: Callable[[], object]](
        self, name: str | None = None, *, timeout: Duration = 5, ready: bool = True, live: bool = False
    ) -> Callable[[Function], Function]: ...
    def check(self, name: Any = None, *, timeout: Duration = 5, ready: bool = True, live: bool = False) -> Any:
        """Declare a check. It fails by raising, or by returning False or {"status": "unhealthy"}.

        `ready` and `live` say whether it also counts for those probes.
        """
        if callable(name):
            return self.check(timeout=timeout, ready=ready, live=live)(name)
        name = None if name is None else checks.name("A check's name", name)
        seconds = checks.seconds("A check's timeout", timeout, allow_zero=False)
        probes = [probe for probe, wanted in (("ready", ready), ("live", live)) if checks.flag(probe, wanted)]

        def declare[Function: Callable[[], object]](function: Function) -> Function:
            checks.takes("A check", function)
            title = name or checks.name("A check's name", getattr(function, "__name__", None))
            # Running a definition again, as a notebook does, replaces the check.
            known = self.declared.get(title)
            if title in _BUILT_IN or (known and origin_of(known.function) != origin_of(function)):
                raise ConfigError(f"There is already a check named {title!r}.")
            self.declared[title] = Check(function, seconds, probes)
            return function

        return declare

    def report(self, probe: Probe | None = None) -> HealthReport:
        """Run all checks side by side, or those of one probe. It takes no longer than the longest timeout."""
        return self._summed_up(self._start(probe, None), probe)

    async def areport(self, probe: Probe | None = None) -> HealthReport:
        """The same. Checks that are coroutines run on the caller's loop."""
        attempts = self._start(probe, asyncio.get_running_loop())
        for attempt in attempts.values():
            waiting = asyncio.wrap_future(attempt.future)
            try:
                while attempt.time_left() and not waiting.done():
                    await asyncio.wait([waiting], timeout=attempt.time_left())
            finally:
                waiting.cancel()
        return self._summed_up(attempts, probe)

    def _start(self, probe: Probe | None, loop: Loop | None) -> dict[str, Attempt]:
        if probe is not None:
            checks.one_of("a probe", probe, ("live", "ready"))
        every = self._built_in | self.declared
        return {name: check.start(loop) for name, check in every.items() if probe is None or probe in check.probes}

    def _summed_up(self, attempts: dict[str, Attempt], probe: Probe | None) -> HealthReport:
        results = {name: dict(result) for name, attempt in attempts.items() if (result := attempt.result())}
        if workers := list(self.workers):
            if probe != "live":
                results["worker"] = _verdict([vitals.trouble() for vitals in workers])
            if probe != "ready":
                results["loop"] = _verdict([vitals.stall() for vitals in workers])
        is_healthy = all(result["status"] == "healthy" for result in results.values())
        timestamp = datetime.now(UTC).isoformat(timespec="milliseconds")
        return HealthReport(status="healthy" if is_healthy else "unhealthy", checks=results, timestamp=timestamp)

    def _ping_store(self) -> None:
        self._app.store.ping()

    def _ping_cache(self) -> None:
        self._app.cache.ping()

    def _look_at_queues(self) -> Result:
        app = self._app
        states = app.metrics.backlog.read(self._built_in["queues"].timeout + 1)
        now, queues, faults = app.store.clock.estimate(), [], []
        for name, state in sorted(states.items()):
            depth, age = state.counts["waiting"], state.age(now)
            queues.append({"name": name, "depth": depth, "oldest_age": round(age, 3), "paused": state.is_paused})
            if name in app.declared_queues and not state.is_paused:
                if self._max_depth is not None and depth > self._max_depth:
                    faults.append(f"{name} has {depth:,} jobs waiting, and max_depth is {self._max_depth:,}.")
                if self._max_age is not None and age > self._max_age:
                    faults.append(f"{name} has a job that has waited {age:,.0f} s, and max_age is {self._max_age:g} s.")
        return {**_verdict(faults), "queues": queues}


def _verdict(faults: list[str]) -> Result:
    return unhealthy(" ".join(filter(None, faults))) if any(faults) else {"status": "healthy"}
