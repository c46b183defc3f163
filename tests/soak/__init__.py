"""A seeded soak: real workers, producers and faults, checked against a ledger kept outside the queue.

    python -m tests.soak --store KIND [--seed N] [--jobs N] [--seconds S] [--json FILE]

The seed fixes the jobs and the faults, but not how they interleave, so a failed run keeps its logs.

settings     the timings that the workers and the checks share
tasks        the app that the workers run
ledger       what the handlers write, and reading it back
mix          which jobs are enqueued
producers    enqueueing and cancelling, with a record of each answer
fleet        the worker processes
schedule     which fault comes when
faults       causing them
evidence     everything that the checks may look at
blame        which fault, if any, hit a given run
invariants   the checks; add one by writing a function under `@invariant`
report       the figures and the verdict
run          one soak, from start to end
"""
