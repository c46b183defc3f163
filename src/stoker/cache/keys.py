"""Keys, and the patterns that match them."""

from stoker import checks
from stoker.errors import InvalidArguments, TooLarge

LONGEST_KEY = 16_384


def checked_key(key: object, what: str = "A cache key") -> str:
    if not isinstance(key, str):
        raise InvalidArguments(f"{what} should be a str, got {checks.shown(key)}.")
    if len(key) > LONGEST_KEY:
        raise TooLarge(f"{what} has {len(key):,} characters, and the limit is {LONGEST_KEY:,}.")
    return key if type(key) is str else "".join(key)  # a plain str, also from a StrEnum


class Pattern:
    """`*` stands for any run of characters, and everything else for itself."""

    def __init__(self, text: object, what: str = "A pattern") -> None:
        self.start, *rest = checked_key(text, what).split("*")
        self.is_exact = not rest
        self._middle = [part for part in rest[:-1] if part]
        self._end = rest[-1] if rest else ""

    def matches(self, key: str) -> bool:
        if self.is_exact:
            return key == self.start
        position, last = len(self.start), len(key) - len(self._end)
        if position > last or not key.startswith(self.start) or not key.endswith(self._end):
            return False
        # The first place where a part fits leaves the most room for the rest, so nothing is tried twice.
        for part in self._middle:
            position = key.find(part, position, last)
            if position < 0:
                return False
            position += len(part)
        return True
