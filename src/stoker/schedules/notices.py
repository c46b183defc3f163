"""One small record that tells workers which schedules to read again, however many there are.

Only a change that may bring a tick nearer needs a notice. Others are found when the tick is about to be fired.
"""

from collections.abc import Sequence

from stoker.engine.draft import Draft, Record

NOTICES = "schedules:notices"
_MOST_NAMES = 100


class Notices(Record):
    count: int = 0
    names: tuple[str, ...] = ()  # of the last changes

    def since(self, earlier: Notices) -> Sequence[str] | None:
        """The schedules that have changed. None means that any may have."""
        if self == earlier:
            return ()
        news = self.count - earlier.count
        return self.names[-news:] if 0 < news <= len(self.names) else None


def post(draft: Draft, name: str | None) -> None:
    """None stands for every schedule."""
    notices = draft.record(NOTICES, Notices)
    notices.count += 1
    notices.names = () if name is None else (*notices.names[1 - _MOST_NAMES :], name)
