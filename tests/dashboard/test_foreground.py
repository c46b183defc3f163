"""Long readings give way to pages."""

from concurrent.futures import wait

from stoker.threads import on_thread
from stoker.web.dashboard import foreground


def test_a_reading_pauses_while_a_page_is_drawn_and_not_while_the_page_waits_for_it(monkeypatch):
    monkeypatch.setattr(foreground, "_LONGEST_PAUSE", 600)

    def page():
        reading = on_thread("reading", lambda: list(foreground.giving_way("ab")))
        assert not wait([reading], 0.05).done
        assert foreground.wait_for(reading, 60)
        return reading.result()

    assert foreground.draw(page) == ["a", "b"]


def test_a_reading_ends_although_a_page_never_does():
    def page():
        return on_thread("reading", lambda: list(foreground.giving_way("ab"))).result(60)

    assert foreground.draw(page) == ["a", "b"]
