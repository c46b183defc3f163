"""The life cycle of several servers that work as one."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from typing import Self


class Group(ABC):
    _members: ExitStack | None = None

    @abstractmethod
    def _assemble(self) -> None:
        """Start each server inside `self._members`, and wait until they work together."""

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exc_info) -> None:
        self.close()

    def start(self) -> Self:
        if self._members is None:
            self._members = ExitStack()
            try:
                self._assemble()
            except BaseException:
                self.close()
                raise
        return self

    def close(self) -> None:
        members, self._members = self._members, None
        if members is not None:
            members.close()
