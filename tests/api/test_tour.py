import pytest

from tests.support.places import MONGO_KINDS, MYSQL_KINDS

from . import tour
from .tools import only_on


@only_on("memory", "valkey", "cluster")
def test_everything_works_on_a_queue_with_braces_in_its_name(app):
    tour.take_tour(app, "x{y}")


@only_on(*MYSQL_KINDS, *MONGO_KINDS)
@pytest.mark.parametrize(
    "visit", [tour.take_tour, tour.visit_flow_control, tour.visit_messages, tour.visit_schedules, tour.visit_cache]
)
def test_each_feature_works(app, visit):
    visit(app)
