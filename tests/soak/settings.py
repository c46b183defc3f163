"""The timings, in seconds, that the workers and the checks share."""

LEASE = 2.0
GRACE = 1.0
STORE_TIMEOUT = 3.0
CONCURRENCY = 8
PROCESSES = (1, 1, 2)  # of each worker

# How long the harness waits for anything. It only ends a run that hangs, and excuses nothing.
PATIENCE = 60.0
