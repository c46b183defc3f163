"""Hooks around enqueueing and around a run."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field

lazy from stoker.running import RunningJob

HOOKS = ("around_enqueue", "around_run")


@dataclass(frozen=True, slots=True)
class Outgoing:
    """A job on its way to the store. What a plugin puts in `metadata` comes back as `job.metadata`."""

    name: str
    queue: str
    raw_arguments: bytes
    metadata: dict[str, str] = field(default_factory=dict)


class Plugin:
    """Override either hook with a context manager. Each runs in the context of the code that it wraps."""

    def around_enqueue(self, jobs: Sequence[Outgoing]) -> AbstractContextManager[object]:
        """Wraps the storing of a batch. If it raises on entry, nothing is stored."""
        return nullcontext()

    def around_run(self, job: RunningJob) -> AbstractContextManager[object]:
        """Wraps one run, and sees what the task raises. What it raises itself counts as the task's."""
        return nullcontext()


@contextmanager
def entered(plugins: Sequence[object], hook: str, subject: object) -> Iterator[None]:
    """Enter a hook of every plugin, the first outermost. None of them can swallow an error."""
    raised: BaseException | None = None
    with ExitStack() as stack:
        for plugin in plugins:
            if method := getattr(plugin, hook, None):
                stack.enter_context(method(subject))
        try:
            yield
        except BaseException as error:
            raised = error
            raise
    if raised is not None:
        raise raised
