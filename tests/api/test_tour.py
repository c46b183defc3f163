from .tools import only_on
from .tour import take_tour


@only_on("memory", "valkey", "cluster")
def test_everything_works_on_a_queue_with_braces_in_its_name(app):
    take_tour(app, "x{y}")
