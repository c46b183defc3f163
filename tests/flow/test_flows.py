"""Jobs that wait for others."""

import asyncio
from datetime import date
from types import SimpleNamespace

import pytest

from stoker import (
    DependencyFailed,
    Fatal,
    InvalidArguments,
    JobFailed,
    Keep,
    LeaseLost,
    NotFound,
    TooLarge,
    current_job,
)
from stoker.engine import flows
from stoker.testing import drain
from tests.api.tools import PATIENCE, echo_task, in_loop, leftovers, total
from tests.support.places import wait_for


@pytest.fixture
def broken():
    return set()


@pytest.fixture
def node(app, broken):
    """Returns its name, followed by its inputs."""

    @app.task(name="node")
    def node(name: str) -> str:
        if name in broken:
            raise Fatal(f"{name} is broken")
        inputs = current_job().inputs
        return f"{name}({','.join(map(str, inputs))})" if inputs else name

    return node


@pytest.fixture
def diamond(app, node):
    """[a, b then c] then d"""
    a, b = node.prepare("a"), node.prepare("b")
    c = node.using(after=b, queue="other").prepare("c")
    d = node.using(after=[a, c]).prepare("d")
    return SimpleNamespace(**dict(zip("dcba", app.enqueue_many([d, c, b, a]), strict=True)))


def test_a_flow_runs_across_queues_with_its_inputs_in_order(app, diamond):
    assert [job.status for job in vars(diamond).values()] == ["blocked", "blocked", "waiting", "waiting"]
    assert diamond.d.after == [diamond.a.id, diamond.c.id]
    assert drain(app, queues=["default"]) == 2
    assert diamond.d.count_inputs() == (1, 2)
    assert drain(app) == 2
    assert (diamond.d.result(0), diamond.d.count_inputs()) == ("d(a,c(b))", (2, 2))
    assert leftovers(app) == {}


@pytest.mark.parametrize(
    ("fate", "reason"), [("fail", "failed"), ("cancel", "was cancelled"), ("delete", "was deleted")]
)
def test_dependants_end_with_the_reason_and_are_revived_by_a_retry(app, diamond, broken, fate, reason):
    failures = []
    app.on("failed")(failures.append)
    broken.add("b") if fate == "fail" else getattr(diamond.b, fate)()
    drain(app)
    for job, parent, why in ((diamond.c, diamond.b, reason), (diamond.d, diamond.c, "failed")):
        with pytest.raises(JobFailed, match=rf"DependencyFailed: It waits for job {parent.id} \(node\), which {why}"):
            job.result(0)
        assert (job.attempt, job.started_at, job in failures) == (0, None, True)
        with pytest.raises(DependencyFailed, match=parent.id):
            job.retry()
    if fate != "delete":
        broken.clear()
        assert diamond.b.retry()
        assert [job.refresh().status for job in (diamond.c, diamond.d)] == ["blocked"] * 2
        assert drain(app) == 3
        assert diamond.d.result(0) == "d(a,c(b))"
        assert leftovers(app) == {}


def test_a_job_is_revived_only_when_all_of_its_failed_parents_are(app, node, broken):
    broken.update("ab")
    a, b = node.enqueue("a"), node.enqueue("b")
    last = node.using(after=[a, b]).enqueue("c")
    drain(app)
    broken.clear()
    a.retry()
    drain(app)
    assert last.refresh().status == "failed"
    b.retry()
    drain(app)
    assert last.result(0) == "c(a,b)"


def test_retrying_everything_that_failed_revives_the_flow(app, diamond, broken):
    broken.add("b")
    drain(app)
    broken.clear()
    assert app.jobs.retry(status="failed") == 3
    drain(app)
    assert diamond.d.result(0) == "d(a,c(b))"


def test_a_cancelled_dependant_stays_cancelled_until_it_is_retried(app, diamond, broken):
    assert diamond.c.cancel()
    broken.add("b")
    drain(app)
    broken.clear()
    diamond.b.retry()
    drain(app)
    assert (diamond.c.refresh().status, diamond.d.refresh().status) == ("cancelled", "failed")
    diamond.c.retry()
    drain(app)
    assert diamond.d.result(0) == "d(a,c(b))"


def test_if_failed_run_gets_none_for_what_failed(app, node, broken):
    broken.add("b")
    parents = [node.enqueue(name) for name in "abc"]
    last = node.using(after=parents, if_failed="run").enqueue("d")
    parents[2].delete()
    drain(app)
    assert last.result(0) == "d(a,None,None)"
    assert leftovers(app) == {}


def test_parents_that_have_ended_already(app, node, broken):
    broken.add("b")
    a, b = node.enqueue("a"), node.enqueue("b")
    drain(app)
    assert node.using(after=a).enqueue("c").status == "waiting"
    doomed = node.using(after=[a.id, b]).prepare("d")
    last = node.using(after=doomed).enqueue("e")
    assert last.status == "failed"
    broken.clear()
    b.retry()
    drain(app)
    assert last.result(0) == "e(d(a,b))"


def test_groups_of_none_and_one_and_repeats(app, node):
    one = node.enqueue("a")
    jobs = [node.using(after=group).enqueue("b") for group in ([], [one], iter([one, one]))]
    drain(app)
    assert [job.result(0) for job in jobs] == ["b", "b(a)", "b(a,a)"]
    assert leftovers(app) == {}


def test_a_fan_in_of_ten_thousand(make_app):
    app = make_app(store_timeout=120)  # for a busy machine

    @app.task
    async def square(n: int) -> int:
        return n * n

    @app.task
    async def merge() -> bool:
        return await current_job().ainputs() == [n * n for n in range(10_000)]

    job = merge.using(after=(square.prepare(n) for n in range(10_000))).enqueue()
    assert job.count_inputs() == (0, 10_000)
    with app.worker():
        assert job.result(100)
    assert leftovers(app) == {}


def test_a_fan_out_fails_and_revives_as_one(app, node, broken):
    broken.add("a")
    after_a = node.using(after=node.prepare("a"))
    jobs = [*app.enqueue_many(after_a.prepare("b") for _ in range(430)), after_a.enqueue("b")]
    assert drain(app) == 1
    assert total(app, status="failed") == 432
    broken.clear()
    app.jobs.get(jobs[0].after[0]).retry()
    with app.worker():
        assert {job.result(PATIENCE) for job in jobs} == {"b(a)"}
    assert leftovers(app) == {}


@pytest.fixture
def steps(app, monkeypatch):
    """How many jobs each of the store's steps has moved or released. Cascades are cut short soon."""
    monkeypatch.setattr("stoker.engine.cascades.ALLOWANCE", 100)
    monkeypatch.setattr("stoker.engine.cascades.WIDEST", 100)
    sizes, change = [], app.store.change

    def measured(steps):
        sizes.append(sum(len(step.moves) + len(step.releases) for step in steps))
        return change(steps)

    monkeypatch.setattr(app.store, "change", measured)
    return sizes


def flow_after(first, node, shape):
    """300 jobs."""
    if shape == "wide":
        return list(map(node.using(after=first).prepare, "x" * 300))
    if shape == "tree":
        branches = map(node.using(after=first).prepare, "x" * 10)
        return [node.using(after=branch).prepare("x") for branch in branches for _ in range(29)]
    for _ in range(300):
        first = node.using(after=first).prepare("x")
    return [first]


@pytest.mark.parametrize("shape", ["chain", "wide", "tree"])
def test_a_large_flow_fails_and_revives_in_small_steps(app, make_app, node, steps, shape):
    first = node.using(queue="held").enqueue("first")
    app.queue("held").pause()
    last = app.enqueue_many(flow_after(first, node, shape))[-1]
    first.cancel()
    assert 0 < total(app, status="failed") < 300
    drain(make_app(), queues=["elsewhere"])  # any worker goes on with it
    assert total(app, status="failed") == 300
    assert f"It waits for job {last.after[0]} (node), which" in last.refresh().errors[0].message
    first.retry()
    assert drain(app) == 0
    assert total(app, status="blocked") == 300
    assert max(steps) <= 101
    app.queue("held").resume()
    assert drain(app) == 301
    assert leftovers(app) == {}


@pytest.mark.parametrize("shape", ["chain", "wide", "tree"])
@pytest.mark.parametrize("changes_of_mind", [2, 3])
def test_a_cascade_that_is_overtaken_ends_as_the_parent_stands(app, node, steps, shape, changes_of_mind):
    first = node.enqueue("first")
    app.enqueue_many(flow_after(first, node, shape))
    for change in [first.cancel, first.retry, first.cancel][:changes_of_mind]:
        change()
    drain(app)
    assert total(app, status="failed" if changes_of_mind % 2 else "completed") == 301 - changes_of_mind % 2


def test_a_worker_fails_a_long_chain_and_tells_of_each_job(app, node, broken, steps):
    failures = []
    app.on("failed")(failures.append)
    broken.add("first")
    app.enqueue_many(flow_after(node.prepare("first"), node, "chain"))
    with app.worker():
        wait_for(lambda: len(failures) == 301)
    assert (len(set(failures)), max(steps) < 100) == (301, True)


def test_parents_with_many_dependants_end_in_several_steps(app, node, steps):
    parents = app.enqueue_many(map(node.prepare, "x" * 8))
    app.enqueue_many(node.using(after=parent, if_failed="run").prepare("y") for parent in parents for _ in range(40))
    app.jobs.cancel(status="waiting", name="node")
    assert (total(app, status="blocked"), max(steps) <= 102) == (0, True)


def test_a_result_outlives_its_job_for_as_long_as_it_is_needed(app, node, broken):
    @app.task(keep_completed=Keep.NOTHING)
    def today() -> date:
        return date(2030, 1, 2)

    cleaned = node.enqueue("a")
    last = node.using(after=[today.prepare(), cleaned], delay=90 * 86_400).enqueue("b")
    drain(app)
    assert app.queue("default").clean() == 1
    broken.add("b")
    drain(app, advance=91 * 86_400)
    broken.clear()
    drain(app, advance=3 * 86_400)
    last.retry()
    drain(app)
    assert last.result(0) == "b(2030-01-02,a)"
    with pytest.raises(NotFound, match="no job"):
        last.retry()


def test_inputs_may_be_short_or_long_and_follow_a_parent_that_runs_again(app):
    results = ["", "x" * 5_000, "short", "y" * 300, "", "z" * 300]
    parent = app.task(lambda: results.pop(0), name="parent")
    parents = [parent.enqueue() for _ in range(3)]
    last = app.task(lambda: current_job().inputs, name="last").using(after=parents, delay=60).enqueue()
    drain(app)
    assert [result for _, result in flows.results_for(app.store, last.after)] == [
        b'""',
        b'"%s"' % (b"x" * 5_000),
        b'"short"',
    ]
    app.jobs.retry(name="parent", status="completed")
    drain(app, advance=61)
    assert (last.result(0), leftovers(app)) == (["y" * 300, "", "z" * 300], {})


def test_a_run_that_outlives_its_job_gets_no_empty_inputs(app, node):
    runs = []
    app.task(lambda: runs.append(current_job()), name="last").using(after=node.enqueue("a")).enqueue()
    drain(app)
    with pytest.raises(LeaseLost, match="inputs are gone"):
        runs[0].inputs  # noqa: B018


def test_nothing_is_left_once_a_failed_flow_is_pruned_or_deleted(app, node, diamond, broken):
    app.queue("other")
    broken.add("b")
    drain(app)
    deleted = node.using(after=diamond.a, delay=60).enqueue("e")
    deleted.delete()
    for _ in range(2):
        drain(app, advance=31 * 86_400)
    assert (total(app), leftovers(app)) == (0, {})


@pytest.mark.parametrize("is_slow", [False, True])
def test_a_running_job_can_be_awaited(app, node, is_slow):
    @app.task
    async def spawn() -> str:
        job = await node.using(after=current_job()).aenqueue("child")
        await asyncio.sleep(0.7 * is_slow)  # past the worker's next look at what it holds
        assert not current_job().cancelled
        return job.id

    with app.worker():
        job = spawn.enqueue()
        child = job.result(PATIENCE)
        assert (app.jobs.get(child).result(PATIENCE), job.attempt) == (f"child({child})", 1)


def test_dependants_race_their_parents_endings(app, node):
    with app.worker():
        jobs = [node.using(after=node.enqueue("a")).enqueue("b") for _ in range(100)]
        assert {job.result(PATIENCE) for job in jobs} == {"b(a)"}
    wait_for(lambda: leftovers(app) == {})


def test_a_duplicate_brings_no_parents_and_a_duplicate_parent_is_shared(app, node):
    once = node.using(unique=True)
    first = once.using(after=[node.prepare("a"), once.prepare("b")]).enqueue("c")
    assert once.using(after=node.prepare("x")).enqueue("c") == first
    other = node.using(after=once.prepare("b")).enqueue("d")
    assert (total(app), other.after) == (4, first.after[1:])
    with pytest.raises(InvalidArguments, match="wait for itself"):
        once.using(after=once.prepare("e")).enqueue("e")


@in_loop
async def test_a_missing_parent_is_refused_with_nothing_stored(app, node):
    gone = node.enqueue("gone")
    gone.delete()
    refused, fine = await asyncio.gather(
        node.using(after=[node.prepare("a"), gone]).aenqueue("b"), node.aenqueue("c"), return_exceptions=True
    )
    assert isinstance(refused, NotFound)
    assert gone.id in str(refused)
    assert (app.jobs.query(), leftovers(app)) == ([fine], {})


def test_what_after_refuses(local, make_app):
    echo = echo_task(local)
    for after in (echo, "job", [7], [[echo.prepare(1)]]):
        with pytest.raises(InvalidArguments, match="after takes jobs"):
            echo.using(after=after)
    with pytest.raises(TooLarge, match="up to 50,000"):
        echo.using(after=iter(lambda: "0" * 26, None))
    with pytest.raises(InvalidArguments, match="another App"):
        echo.using(after=echo_task(make_app()).prepare(1)).enqueue(1)


def test_a_fan_out_past_the_limit_is_refused_whole(local, monkeypatch):
    monkeypatch.setattr("stoker.engine.flows.MAX_DEPENDANTS", 3)
    echo = echo_task(local)
    after = echo.using(after=echo.enqueue(0))
    local.enqueue_many(map(after.prepare, range(2)))
    with pytest.raises(TooLarge, match="Up to 3 jobs"):
        local.enqueue_many(map(after.prepare, range(2)))
    assert drain(local) == 3


def test_a_job_that_runs_anyway_waits_again_for_a_parent_that_is_retried(app, node, broken):
    broken.update("ab")
    parent = node.enqueue("a")
    failed, later = (node.using(after=parent, if_failed="run", delay=d).enqueue(n) for n, d in (("b", 0), ("c", 60)))
    drain(app)
    broken.clear()
    assert app.jobs.retry(status="failed") == 2
    assert [job.refresh().status for job in (failed, later)] == ["blocked"] * 2
    drain(app, advance=61)
    assert [job.result(0) for job in (failed, later)] == ["b(a)", "c(a)"]


def test_a_retry_that_races_the_parents_failure_leaves_nothing_blocked(app, node, monkeypatch):
    parent = node.enqueue("a")
    dependant = node.using(after=parent).enqueue("b")
    dependant.cancel()
    change = app.store.change

    def after_a_retry(steps):
        monkeypatch.undo()
        dependant.retry()
        return change(steps)

    monkeypatch.setattr(app.store, "change", after_a_retry)
    parent.cancel()
    assert dependant.refresh().status == "failed"


def test_a_dependant_is_read_for_the_first_of_its_failed_parents_only(app, node, monkeypatch):
    parents = app.enqueue_many(map(node.prepare, "abc"))
    last, read, get = node.using(after=parents).enqueue("d"), [], app.store.get
    monkeypatch.setattr(app.store, "get", lambda ids: read.extend(ids) or get(ids))
    for parent in parents:
        parent.cancel()
    assert (read.count(last.id), last.refresh().status) == (1, "failed")
