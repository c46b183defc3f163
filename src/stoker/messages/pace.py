"""One message per tick. A record holds the next tick, and the worker that moves it on has won the one before."""

from typing import NamedTuple

from stoker import checks
from stoker.checks import Duration
from stoker.engine.draft import Draft, transact
from stoker.engine.formats import hashed
from stoker.errors import ConfigError
from stoker.stores.clock import SECOND
from stoker.stores.contract import Store
lazy from stoker.app import App
lazy from stoker.schedules.cron import Cron

_FORGOTTEN_AFTER = 7 * 86_400 * SECOND
_SHORTEST = 0.001


class Pace(NamedTuple):
    text: str
    cron: Cron | None = None
    every: int = 0

    @classmethod
    def of(cls, app: App, owner: str, cron: str | None, every: Duration | None, timezone: str | None) -> Pace | None:
        if cron is not None and every is not None:
            raise ConfigError(f"{owner}: give cron or every, not both.")
        if cron is not None:
            timezone = app.timezone if timezone is None else timezone
            return cls(f"{cron} {timezone}", Cron(cron, timezone))
        if timezone is not None:
            raise ConfigError(f"{owner}: a timezone has a meaning only with cron.")
        if every is None:
            return None
        if (seconds := checks.seconds(f"{owner}: every", every)) < _SHORTEST:
            raise ConfigError(f"{owner}: every should be {_SHORTEST} seconds or more, got {checks.shown(every)}.")
        return cls(f"every {seconds}", every=round(seconds * SECOND))

    def _after(self, now: int, last_tick: int) -> int:
        if self.cron is not None:
            return self.cron.tick_after(now)
        return now + self.every - (now - last_tick) % self.every

    def try_for_tick(self, store: Store, queue: str) -> tuple[bool, int]:
        """Whether a tick has come and is ours, and when the next is. Ticks that nobody was there for count as one."""
        record = hashed("pace:", queue, self.text)

        def advance(draft: Draft) -> tuple[bool, int]:
            stored = draft.read(record)
            if stored is not None and int(stored) > draft.now:
                return False, int(stored)
            tick = self._after(draft.now, int(stored or draft.now))
            draft.write(record, b"%d" % tick, tick + _FORGOTTEN_AFTER)
            return stored is not None, tick

        return transact(store, advance)
