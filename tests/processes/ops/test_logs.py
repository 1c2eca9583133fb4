import asyncio
import json
import logging

from hypothesis import example, given
from hypothesis import strategies as st

from turnstream.ops.operator_log import Formatter
from turnstream.settings import Settings

LEAKY = """
import logging
from turnstream import agent

logging.basicConfig()

@agent
async def leaky(turn):
    logging.warning("calling with %s", turn.settings.openai_api_key)
    try:
        yield {}[turn.prompt]
    except KeyError as error:
        raise ExceptionGroup(turn.prompt, [ValueError(turn.prompt)]) from error
"""
WITH_TEXT = {"log_exception_text": True}
ANY_TEXT = st.text(st.characters() | st.sampled_from("\n\r\x1b\x85\u2028\ud800"))


def formatted(message, *args, error=None, **settings):
    info = error and (type(error), error, None)
    record = logging.LogRecord("turnstream", logging.ERROR, "", 0, message, args, info)
    return Formatter(Settings(**settings)).format(record)


async def test_a_failing_agent_is_logged_with_its_turn_and_without_text_or_keys(cluster, tmp_path):
    (tmp_path / "leaky.py").write_text(LEAKY)
    cluster.settings |= {"log_format": "json", "openai_api_key": "sk-not-for-logs"}
    replica, worker = await asyncio.gather(cluster.api(), cluster.worker(agents="leaky.py"))

    response = await cluster.client(replica).post("/turn", json={"prompt": "my\ndiagnosis"})

    output = worker.output + replica.output
    assert "diagnosis" not in output
    assert "sk-not-for-logs" not in output
    records = [json.loads(line) for line in output.splitlines()]
    warning, failure = (r for r in records if r.get("turnId") == response.headers["x-turn-id"])
    assert warning["message"] == "calling with [hidden]"
    for clue in ("leaky.py", "KeyError", "ValueError", "ExceptionGroup"):
        assert clue in failure["exception"]


@given(ANY_TEXT)
def test_a_json_record_is_one_line_whatever_the_exception_says(text):
    line = formatted("%s", text, error=ValueError(text), log_format="json", **WITH_TEXT)

    assert line.splitlines() == [line]
    assert line.isascii()
    assert json.loads(line)["level"] == "error"


@given(ANY_TEXT)
@example("\n\x1f")
def test_no_text_can_pass_for_another_record_or_steer_a_terminal(text):
    output = formatted("%s", text, error=ValueError(text), **WITH_TEXT)

    assert all(line.startswith("  ") for line in output.splitlines()[1:])
    assert "\x1b" not in output


def test_an_exceptions_text_is_hidden_unless_the_operator_asks_for_it():
    error = ValueError("private")
    as_arq_does = ("%s failed: %s", "job", error)
    as_asyncio_does = f"Task exception was never retrieved\nfuture: <Task exception={error!r}>"

    assert "private" not in formatted(*as_arq_does, error=error)
    assert "private" not in formatted(as_asyncio_does, error=error)
    assert "TURNSTREAM_LOG_EXCEPTION_TEXT=true" in formatted("failed", error=error)
    assert "ValueError: private" in formatted("failed", error=error, **WITH_TEXT)


def test_a_key_that_an_exception_quotes_is_hidden():
    error = ValueError("bad ada-long-key")

    line = formatted("failed", error=error, api_keys="ada:ada-long-key", **WITH_TEXT)

    assert line.endswith("ValueError: bad [hidden]")


def test_passwords_in_urls_are_hidden():
    line = formatted("redis://:p@ss@cache:6379/0 postgres://db/app?password=pw&x=1 http://a:80/b")

    assert line.endswith(
        "redis://[hidden]@cache:6379/0 postgres://db/app?password=[hidden]&x=1 http://a:80/b"
    )
