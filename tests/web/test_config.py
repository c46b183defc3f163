"""TQServer's config files, as people save them."""

import logging
from ipaddress import ip_network

import pytest

from stoker import ConfigError
from stoker.web.config import Config, read_config

MAIN = """{
    "ips": ["127.0.0.1", "::ffff:10.0.0.7", "10.1.0.0/16",], // who may connect
    "port": "8181"  // it's "text"
}
"""
NOTIFY = """// after each push
{"alowNotify": true, "url": "http://localhost:9000//wake" // gets /LENGTH
}"""


@pytest.fixture
def read(tmp_path):
    def read(encoding="utf-8", newline="\n", **files):
        for name, text in files.items():
            (tmp_path / f"{name}.json").write_text(text, encoding, newline=newline)
        return read_config(tmp_path, logging.getLogger("stoker"))

    return read


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-8", "\r")])
def test_comments_marks_and_line_ends_change_nothing(read, encoding, newline):
    allow = [ip_network(text) for text in ("127.0.0.1", "10.0.0.7", "10.1.0.0/16")]
    assert read(encoding, newline, main=MAIN, notify=NOTIFY) == Config(allow, 8181, "http://localhost:9000//wake")


def test_an_empty_list_is_not_a_missing_one(read):
    assert read(main='{"ips": []}') == Config(allow=[])
    assert read(main='{"port": 81}') == Config(port=81)


@pytest.mark.parametrize(("switch", "is_on"), [("true", True), ('"true"', True), ("false", False), ('"false"', False)])
def test_the_switch_decides_on_notifying(read, switch, is_on):
    assert bool(read(notify=f'{{"allowNotify": {switch}, "url": "http://localhost"}}').notify) is is_on


def test_an_unknown_setting_is_pointed_out(read, caplog):
    assert read(main='{"ip": ["10.0.0.1"]}') == Config()
    assert "Did you mean 'ips'?" in caplog.text


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "has neither"),
        ({"main": '{\n"ips": [] "port": 1}'}, "main.json cannot be read: line 2"),
        ({"main": ""}, "main.json cannot be read"),
        ({"main": "[" * 5000}, "main.json"),
        ({"main": " " * 100_000 + "{}"}, "longer than"),
        ({"main": '{"ips": "10.0.0.1"}'}, r"Expected `array.*\$\.ips"),
        ({"main": '{"ips": ["10.0.0.256"]}'}, "main.json: ips .*10.0.0.256"),
        ({"main": '{"ips": [], "ips": ["0.0.0.0/0"]}'}, "Duplicate key"),
        ({"main": '{"port": "http"}'}, r"\$\.port"),
        ({"main": '{"port": 80800}'}, "port should be .* 65,535"),
        ({"main": "{}", "encoding": "utf-16"}, "not UTF-8"),
        ({"notify": '{"allowNotify": true}'}, "needs a url"),
        ({"notify": '{"allowNotify": true, "alowNotify": false}'}, "disagree"),
    ],
)
def test_a_wrong_file_is_named_with_its_fault(read, files, message):
    with pytest.raises(ConfigError, match=message):
        read(**files)
