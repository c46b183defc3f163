from stoker.stores.clock import SECOND


def advance(app, seconds):
    app.store.clock.advanced += round(seconds * SECOND)


def pop_all(queue):
    return list(iter(lambda: queue.pop(default=...), ...))


def lease_reminders(app):
    return [key for key in app.store.scan("lease:") if "(lease)" not in key]


def before_next(monkeypatch, store, operation, act):
    """Call `act` just before the store's next such operation on rows."""
    real = getattr(store, operation)

    def intercepted(first, *rest, **options):
        if operation != "change" or any(step.moves for step in first):
            monkeypatch.setattr(store, operation, real)
            act()
        return real(first, *rest, **options)

    monkeypatch.setattr(store, operation, intercepted)


def calls_of(monkeypatch, store, *operations):
    """A list that grows by the name of each such call."""
    calls = []
    for name in operations:

        def counted(*args, name=name, real=getattr(store, name), **kwargs):  # noqa: B008
            calls.append(name)
            return real(*args, **kwargs)

        monkeypatch.setattr(store, name, counted)
    return calls


def pop_in_two_steps(monkeypatch, store):
    """As on a store that has no `consume`."""
    monkeypatch.setattr(store, "consume", lambda *_, **__: None)
