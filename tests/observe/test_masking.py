import json

import pytest

from stoker import current_job
from stoker.masking import is_secret, masked, scrubbed
from stoker.testing import drain


@pytest.mark.parametrize(
    "name", ["password", "db_passwd", "accessToken", "X-Api-Key", "client_secret", "tokens", "pwd"]
)
def test_secret_names(name):
    assert is_secret(name)


def test_only_secrets_are_masked_at_any_depth():
    plain = {"max_tokens": 5, "tokenizer": "bpe", "secretary": "bo", "key": "k", "has_password": True, "token": None}
    assert masked(plain) == plain
    given = {"users": [{"name": "ada", "password": 1234}], "secrets": {"a": "b"}, "db": "postgres://u:p@db/x"}
    assert masked(given) == {
        "users": [{"name": "ada", "password": "***"}],
        "secrets": "***",
        "db": "postgres://u:***@db/x",
    }


def test_text_loses_a_secret_in_the_forms_that_programs_print():
    raw = json.dumps({"login": {"token": 'é "a/b"\n'}, "password": "ab", "user": "ada"}).encode()
    text = 'ada, é "a/b"\n, é "a/b"\\n, \\u00e9 \\"a/b\\"\\n, %C3%A9+%22a%2Fb%22%0A, ab, table'
    assert scrubbed(text, raw) == "ada, ***, ***, ***, ***, ***, table"


@pytest.mark.parametrize("raw", [b"\xff", b"{", b"[" * 100_000, b'{"password": ""}'], ids=range(4))
def test_arguments_that_cannot_be_read_leave_text_alone(raw):
    assert scrubbed("see https://example.com/@ada", raw) == "see https://example.com/@ada"


def test_a_jobs_logger_masks_under_the_users_own_handlers(app, caplog):
    @app.task
    def log_in(password: str) -> None:
        try:
            raise ValueError(password)
        except ValueError:
            current_job().logger.error("with %s", password, exc_info=True)

    job = log_in.enqueue("hunter" + "2")
    drain(app)
    assert (caplog.messages, caplog.records[0].job_id) == (["with ***"], job.id)
    assert "ValueError: ***" in caplog.text
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("'https://a.test/v1?access_token=T1&n=2&api_key=K'", "'https://a.test/v1?access_token=***&n=2&api_key=***'"),
        ("with url: /v1?next=/in?token=T1 (refused)", "with url: /v1?next=/in?token=*** (refused)"),
        ("https://a.test/x,redis://:pw123@h", "https://a.test/x,redis://:***@h"),
        ("http://shop:8000/u;password=pw123", "http://shop:8000/u;password=***"),
        ("http://shop:8000/u?email=ada@example.com&max_tokens=5", None),
    ],
)
def test_urls_lose_their_secrets_and_nothing_else(text, expected):
    assert scrubbed(text) == (expected or text)


def test_text_loses_a_secret_that_is_printed_as_bytes():
    raw = json.dumps({"secret": "aHVudGVyMv8=", "password": "geheimär"}).encode()
    assert scrubbed(str([b"hunter2\xff", "geheimär".encode()]), raw) == "[b'***', b'***']"
