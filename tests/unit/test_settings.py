import re
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnstream.errors import SetupError
from turnstream.settings import Settings, variable

NAMES = Settings.__struct_fields__


def read(**texts):
    return Settings.from_env({variable(name): text for name, text in texts.items()})


def test_the_manual_gives_every_setting_with_its_default():
    manual = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    rows = dict(re.findall(r"(?m)^\| `([A-Z_]+)` \| (?:`([^`]*)`|unset)", manual))
    assert set(rows) == set(map(variable, NAMES))
    assert Settings.from_env(rows) == Settings()
    for field in msgspec.structs.fields(Settings):
        assert bool(rows[variable(field.name)]) == (field.default not in (None, "")), field.name


@given(
    st.sampled_from(NAMES),
    st.text(st.characters(codec="utf-8")) | st.text("01.-e:/,[* \n") | st.floats().map(str),
)
def test_any_value_is_taken_or_gets_one_line_that_names_it(name, text):
    try:
        value = getattr(read(**{name: text}), name)
    except SetupError as error:
        [line] = str(error).splitlines()
        assert variable(name) in line
    else:
        assert not isinstance(value, int | float) or 0 <= value < 2**32


words = st.text("abcXYZ019-_.=+/@", min_size=1)


@given(
    st.dictionaries(st.builds("{}:{}".format, words, words) | words, words),
    st.sampled_from([",", " , ", ",\n", "\n"]),
)
def test_keys_are_read_however_they_are_spaced(owners, between):
    text = between.join(f"{owner}: {key}" for key, owner in owners.items()) + between
    assert read(api_keys=text).owner_by_key == owners


def test_values_are_read_as_people_type_them():
    settings = read(
        keepalive_s=" 0 ", tool_preview_bytes="'0'", log_level="DEBUG", model="", api_keys='"a:k"'
    )
    assert settings == Settings(
        keepalive_s=0, tool_preview_bytes=0, log_level="debug", api_keys="a:k"
    )


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("keepalive_s", "15s", "expected seconds from 0"),
        ("log_retention_s", "0", "expected seconds above 0"),
        ("turn_timeout_s", "nan", "expected seconds"),
        ("worker_concurrency", "1,000", "expected a whole number from 1"),
        ("metrics_port", "70000", "to 65535"),
        ("log_level", "loud", "one of debug"),
        ("redis_url", ":hunter2@localhost:6379", "must start with"),
        ("database_url", "mysql://app:hunter2@db/app", "must start with"),
        ("api_keys", "hunter2", "entry 1 is not owner:key"),
        ("api_keys", "ada:hunter2 bob:k", "commas"),
        ("api_keys", "ada:hunter2;bob:k", "commas"),
        ("api_keys", "ada:hunter2,bob:hunter2", "two owners"),
        ("cors_origins", "app.example.com", "is not like"),
        ("cors_origins", "https://*.example.com", "is not like"),
        ("jwt_jwks_url", "https://id.example.com/keys", "TURNSTREAM_JWT_AUDIENCE"),
        ("jwt_cookie", "session", "TURNSTREAM_JWT_SECRET"),
    ],
)
def test_a_bad_value_is_explained_without_showing_a_secret(name, text, cause):
    with pytest.raises(SetupError, match=f"{variable(name)}.*{cause}") as caught:
        read(**{name: text})
    assert "hunter2" not in str(caught.value)


def test_a_misspelt_name_gets_a_warning(caplog):
    Settings.from_env(
        dict.fromkeys(["TURNSTREAM_JWT_ISUER", "TURNSTREAM_KEY", "TURNSTREAM_PORT"], "x")
    )
    [warning] = caplog.messages
    assert warning.endswith("Did you mean TURNSTREAM_JWT_ISSUER?")
