"""The app that every interface reaches, at $STOKER_URL."""

from stoker import App

app = App()


def order(order_id: int, note: str) -> None:
    pass


task = app.task(order, name="order", queue="new")
