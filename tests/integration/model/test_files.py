"""Large files in a model's request."""

import base64
import json

from hypothesis import given
from hypothesis import strategies as st

from tests.harness.provider import say
from turnstream import FilePart, ModelAgent
from turnstream.model import body, files
from turnstream.testing import Chat


def inline(media_type, data, name=None):
    return FilePart(media_type, f"data:{media_type};base64,{base64.b64encode(data).decode()}", name)


def chat_with(provider):
    provider.script(say("Seen."))
    return Chat(ModelAgent("a", model="m", base_url=provider.url))


async def test_large_files_arrive_whole_and_with_their_length(provider):
    photo, scan = inline("image/png", b"p" * 2**20), inline("application/pdf", b"s" * 2**20)

    await chat_with(provider).send("Look", files=[photo, scan])

    _, first, second = provider.messages[0]["content"]
    assert (first["image_url"]["url"], second["file"]["file_data"]) == (photo.url, scan.url)
    assert "transfer-encoding" not in provider.headers[0]


async def test_text_past_any_window_is_cut_and_the_model_is_told(provider, monkeypatch):
    monkeypatch.setattr(files, "MAX_TEXT_BYTES", 300)
    logs = [inline("text/plain", b"x" * 1000, name) for name in "ab"]

    await chat_with(provider).send("Read", files=logs)

    assert provider.messages[0]["content"] == (
        f"Read\n\n[The attachment a follows, cut short at 300 bytes]\n{'x' * 300}"
        "\n\n[The attachment b is left out]"
    )


@given(st.lists(st.text(st.characters(codec="utf-8"), min_size=1, max_size=4), max_size=3))
async def test_a_sliced_body_is_the_same_json(texts):
    long = [text * (body.SLICE_CHARS // len(text) + 1) for text in texts]
    messages = [{"role": "user", "content": [{"file": {"file_data": text}}]} for text in long]

    encoded = body.encode(messages, {"model": "m"})

    data = b"".join([piece async for piece in encoded]) if long else encoded
    assert (json.loads(data), len(encoded)) == ({"model": "m", "messages": messages}, len(data))
