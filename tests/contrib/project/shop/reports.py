"""Nothing imports this, and it is not called tasks."""

from django.tasks import task


@task
def tucked_away():
    return "found"


@task(backend="immediate")
def visitor():
    return "visited"
