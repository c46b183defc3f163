"""A large exchange as two halves at once, for servers that give a connection one core and need more."""

from collections.abc import Callable, Sequence
lazy from concurrent.futures import ThreadPoolExecutor

from stoker.stores.rows import DELAYED, Claim, Exchanged, Move

_WORTH_A_THREAD = 50


def overlapped(
    exchange: Callable[[Sequence[Move], Claim | None], Exchanged], moves: Sequence[Move], claim: Claim | None
) -> Exchanged:
    if claim is None or len(moves) < _WORTH_A_THREAD or any(map(_may_affect_claims, moves)):
        return exchange(moves, claim)
    # The claim goes first: it takes longest, and the moves can be spelt out while the server works on it.
    with ThreadPoolExecutor(1, "stoker-claim") as thread:
        try:
            claiming = thread.submit(exchange, (), claim)
        except RuntimeError:  # the interpreter is ending, and starts no more threads
            return exchange(moves, claim)
        stale = exchange(moves, None).stale
    exchanged = claiming.result()
    exchanged.stale = stale
    return exchanged


def _may_affect_claims(move: Move) -> bool:
    return move.old.status <= DELAYED or move.new.status <= DELAYED
