"""The metrics that Stoker itself keeps."""

from stoker.observe.registry import Kind, Metric

OTHER = "(other)"  # in a label, for the names that would have no bound

_BRIEF = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)
SECONDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 900.0, 3600.0)


def _ours(name: str, kind: Kind, description: str, buckets: tuple[float, ...] = (), most: int = 2_000) -> Metric:
    dotted = f"stoker.{name.removesuffix('_seconds') if buckets else name}"
    return Metric(f"stoker_{name.replace('.', '_')}", dotted, kind, description, buckets, most)


JOBS = _ours("jobs", "counter", "Outcomes that this worker has stored.", most=8_000)
RUN_TIME = _ours("job.run_seconds", "histogram", "How long runs took.", SECONDS)
WAIT_TIME = _ours("job.wait_seconds", "histogram", "From when a job was due until its run began.", SECONDS)
SCHEDULE_LAG = _ours("schedule.lag_seconds", "histogram", "From a schedule's tick until its first run began.", SECONDS)
DEATHS = _ours("process.deaths", "counter", "Processes of this worker that ended unbidden.")
CONSUMING = _ours("worker.consuming", "gauge", "Whether this worker takes jobs, or is busy with those it has.")

DEPTH = _ours("queue.jobs", "gauge", "Jobs and messages in the store.")
OLDEST = _ours("queue.oldest_age_seconds", "gauge", "How long the oldest waiting job has been due.")
PAUSED = _ours("queue.paused", "gauge", "Whether the queue is paused.")
WORKERS = _ours("queue.workers", "gauge", "Live workers that serve the queue.")

STORE_UP = _ours("store.up", "gauge", "Whether the store answered when the queues were last read.")
STORE_TIME = _ours("store.call_seconds", "histogram", "How long calls to the store took.", _BRIEF)
STORE_ERRORS = _ours("store.errors", "counter", "Calls to the store that failed.")

CACHE_HITS = _ours("cache.hits", "counter", "Reads that the cache answered.")
CACHE_MISSES = _ours("cache.misses", "counter", "Reads that the cache could not answer.")
REQUEST_TIME = _ours("http.request_seconds", "histogram", "How long HTTP requests took.", _BRIEF, most=1_000)
