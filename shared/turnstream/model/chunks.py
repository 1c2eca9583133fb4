"""The chunks of a chat-completions stream, with the fields of every dialect that we read."""

import json
from typing import Any

import msgspec

from turnstream.protocol.events import Usage


class Function(msgspec.Struct, gc=False):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class CallDelta(msgspec.Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: Function | None = None
    extra_content: Any = None
    """Gemini's thought signature."""


class Delta(msgspec.Struct, gc=False):
    content: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    """DeepSeek, llama.cpp and older vLLM."""
    reasoning: str | None = None
    """Ollama, OpenRouter and newer vLLM."""
    reasoning_details: list[dict[str, Any]] | None = None
    """OpenRouter's signed or encrypted reasoning."""
    tool_calls: list[CallDelta] | None = None


class Choice(msgspec.Struct, gc=False):
    delta: Delta | None = None
    finish_reason: str | None = None


class PromptDetails(msgspec.Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


class Tokens(msgspec.Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: PromptDetails | None = None
    prompt_cache_hit_tokens: int | None = None
    """DeepSeek."""

    def usage(self) -> Usage:
        """Providers count cached tokens inside the prompt's. `Usage` counts them beside it."""
        prompt, output = self.prompt_tokens or 0, self.completion_tokens or 0
        details = self.prompt_tokens_details or PromptDetails()
        read = details.cached_tokens or self.prompt_cache_hit_tokens or 0
        written = details.cache_write_tokens or 0
        total = self.total_tokens or prompt + output
        return Usage(max(prompt - read - written, 0), output, read, written, total)


class Chunk(msgspec.Struct, gc=False):
    choices: list[Choice] | None = None
    usage: Tokens | None = None
    error: Any = None


decode = msgspec.json.Decoder(Chunk).decode


def decode_broken_text(data: bytes) -> Chunk:
    """msgspec refuses half a surrogate pair, which a provider sends when a token ends in one."""
    return msgspec.convert(json.loads(data.decode(errors="replace")), Chunk)
