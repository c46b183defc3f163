import random
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from stoker import App, ConfigError, Cron
from tests.schedules.tools import utc

NEW_YORK = "America/New_York"


@pytest.fixture(params=["UTC", "Asia/Kathmandu"])
def _host_zone(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", request.param)
        time.tzset()
        yield
    time.tzset()


@pytest.mark.usefixtures("_host_zone")
@pytest.mark.parametrize(
    ("expression", "zone", "after", "ticks"),
    [
        ("30 2 * * *", NEW_YORK, "2027-03-13 12:00", "03-14 07:00, 03-15 06:30"),
        ("30 1 * * *", NEW_YORK, "2027-11-06 12:00", "11-07 05:30, 11-08 06:30"),
        ("30 * * * *", "Europe/Helsinki", "2017-10-29 00:00", "10-29 00:30, 10-29 01:30, 10-29 02:30, 10-29 03:30"),
        ("0 0 * * *", "America/Los_Angeles", "2022-03-13 08:00:07", "03-14 07:00, 03-15 07:00"),
        ("0 2 * * 7", "UTC", "2019-12-19 00:00", "12-22 02:00, 12-29 02:00"),
        ("0 0 13 * 5", "UTC", "2027-01-02 00:00", "01-08 00:00, 01-13 00:00, 01-15 00:00"),
        ("15 30 2 * * *", NEW_YORK, "2027-03-13 12:00", "03-14 07:00, 03-15 06:30:15"),
        ("0 30 1 * * *", NEW_YORK, "2027-11-07 06:10", "11-08 06:30"),
        ("0,30 2,3 * * *", NEW_YORK, "2027-03-13 12:00", "03-14 07:00, 03-14 07:30, 03-15 06:00"),
        ("0 12 * * *", "Pacific/Apia", "2011-12-29 23:00", "12-30 10:00, 12-30 22:00"),
        ("0 0 L * *", "UTC", "2028-02-01 00:00", "02-29 00:00, 03-31 00:00"),
        ("0 0 * * mon#2,5L", "UTC", "2027-01-01 00:00", "01-11 00:00, 01-29 00:00"),
        ("  0\t9  * jan-feb  sat-sun\n", "UTC", "2027-01-01 00:00", "01-02 09:00, 01-03 09:00, 01-09 09:00"),
        ("*/20 * * * * *", "UTC", "2027-01-01 00:00:20.5", "01-01 00:00:40, 01-01 00:01"),
        ("@Weekly", "Asia/Kolkata", "2027-01-01 00:00", "01-02 18:30, 01-09 18:30"),
    ],
)
def test_next_ticks(expression, zone, after, ticks):
    cron, moment = Cron(expression, zone), utc(after)
    for tick in ticks.split(", "):
        moment = cron.next_after(moment)
        assert moment == utc(f"{after[:4]}-{tick}")


CHANGES = [
    (NEW_YORK, "2027-03-14 07:00"),
    (NEW_YORK, "2027-11-07 06:00"),
    ("Australia/Lord_Howe", "2027-04-03 15:00"),
    ("Australia/Lord_Howe", "2027-10-02 15:30"),
    ("America/Havana", "2027-03-14 05:00"),
    ("America/Havana", "2027-11-07 05:00"),
    ("Europe/Dublin", "2027-10-31 01:00"),
    ("Antarctica/Troll", "2027-10-31 01:00"),
]


@pytest.mark.parametrize(("zone", "change"), CHANGES)
def test_it_agrees_with_watching_the_clock_minute_by_minute(zone, change):
    dice, minute = random.Random(change), timedelta(minutes=1)
    moments = [utc(change) + minute * n for n in range(-300, 2000)]
    walls = [moment.astimezone(ZoneInfo(zone)).replace(tzinfo=None) for moment in moments]
    for _ in range(12):
        minutes, hours = dice.sample(range(60), 2), dice.choice([range(24), dice.sample([23, 0, 1, 2, 3], 2)])
        cron = Cron(f"{minutes[0]},{minutes[1]} {'*' if len(hours) == 24 else f'{hours[0]},{hours[1]}'} * * *", zone)
        expected, reached = [], walls[0]
        for moment, wall in zip(moments[1:], walls[1:], strict=True):
            passed = [reached + minute * n for n in range(1, (wall - reached) // minute + 1)]
            if any(at.minute in minutes and at.hour in hours for at in ([wall] if len(hours) == 24 else passed)):
                expected.append(moment)
            reached = max(reached, wall)
        for moment in moments[:600:7]:
            assert cron.next_after(moment) == next(tick for tick in expected if tick > moment), (cron, moment)


@pytest.mark.parametrize(
    ("expression", "complaint"),
    [
        ("0 0 30 2 *", "day-of-month field, '30'"),
        ("0 0 */31 * 1#2", "never comes"),
        ("60 * * * *", "minute field, '60'"),
        ("60 * * * * *", "second field"),
        ("0 24 * * *", "hour field"),
        ("0 0 * 13 *", "month field"),
        ("0 0 * * 8", "day-of-week field"),
        ("*/0 * * * *", "minute field"),
        ("*/90 * * * *", "step longer than its minute field.*every="),
        ("* * * *", "has 4"),
        ("", "has 0"),
        ("@dayly", "Did you mean '@daily'"),
        ("@reboot", "run_on_start"),
        ("1," * 1000, "up to 1,000 characters"),
        (5, "should be a str"),
    ],
)
def test_a_bad_expression_is_refused(expression, complaint):
    with pytest.raises(ConfigError, match=complaint):
        Cron(expression)


def test_any_expression_is_refused_or_works():
    dice, accepted = random.Random(1), 0
    pieces = ["*"] * 25 + ["1", "5", "7", "0", "31", "L", "LW", "SUN", "feb", "1-5", "*/2", "2#5", "5L", "²", "?"]
    for _ in range(3000):
        fields = [dice.choice(",,,-/#").join(dice.choices(pieces, k=dice.choice([1] * 6 + [2]))) for _ in range(6)]
        try:
            cron = Cron(" ".join(fields[dice.randrange(2) :]), NEW_YORK)
        except ConfigError:
            continue
        accepted += 1
        assert cron.description
        assert cron.next_after(utc("2027-11-07 05:59")) > utc("2027-11-07 05:59")
    assert accepted > 100


@pytest.mark.parametrize("zone", ["Mars/Olympus", "", "America", "../etc/passwd", "localtime", "a\0b", "x" * 5000, 3])
def test_an_unknown_zone_is_refused(zone):
    with pytest.raises(ConfigError, match="timezone"):
        Cron("@daily", zone)
    with pytest.raises(ConfigError, match="App: timezone"):
        App("memory://", timezone=zone)


def test_zones_and_instants():
    with pytest.raises(ConfigError, match="Did you mean 'America/New_York'"):
        Cron("@daily", "America/NewYork")
    assert Cron("@daily", ZoneInfo(NEW_YORK)) == Cron("0 0 * * *", NEW_YORK) != Cron("@daily", UTC)
    with pytest.raises(ConfigError, match="naive"):
        Cron("@daily").next_after(datetime(2027, 1, 1))
    with pytest.raises(ConfigError, match="no tick after"):
        Cron("@daily").next_after(datetime.max.replace(tzinfo=UTC))


def test_an_app_without_schedules_loads_no_cron_library():
    script = "import sys, stoker; stoker.App('memory://'); sys.exit('cronsim' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
