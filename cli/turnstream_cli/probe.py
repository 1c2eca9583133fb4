"""What `turnstream dev` can tell of a model's name and URL before the first prompt."""

import difflib
from urllib.parse import urlsplit

import aiohttp
import msgspec

from turnstream.model.endpoint import endpoint
from turnstream.runtime.proxies import proxy_for
from turnstream.settings import Settings

_CHECK_URL = "Check --base-url (OPENAI_BASE_URL), which usually ends in /v1."


class _Model(msgspec.Struct):
    id: str


class _Listing(msgspec.Struct):
    data: list[_Model] | None


async def doubt_about_model(settings: Settings) -> str | None:
    """Only a doubt: some servers list no models, and some answer to any name."""
    chat = endpoint(settings.openai_base_url, settings.openai_api_key, ())
    url = chat.url.replace("/chat/completions", "/models")
    base = chat.label.removesuffix("/chat/completions")
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=10)) as session,
            session.get(
                url,
                headers=chat.headers | {"accept": "*/*"},
                allow_redirects=False,
                proxy=proxy_for(url),
            ) as got,
        ):
            if got.status == 401:
                return f"{base} wants a valid OPENAI_API_KEY. For a local model, pass --base-url."
            listing = msgspec.json.decode(await got.read(), type=_Listing)
    except (aiohttp.ClientError, TimeoutError):
        return f"Nothing answers at {base}. Is the model's server running? {_CHECK_URL}"
    except msgspec.DecodeError:
        return None if "/v1" in urlsplit(base).path else f"{base} lists no models. {_CHECK_URL}"
    # Ollama and Gemini list a model by a longer name than the one that people use.
    names = [m.id.removesuffix(":latest").removeprefix("models/") for m in listing.data or ()]
    wanted = (settings.model or "").removesuffix(":latest").removeprefix("models/")
    if wanted in names:
        return None
    nearest = ", ".join(map(repr, difflib.get_close_matches(wanted, names, 5, 0))) or "none"
    return f"{base} does not list the model {settings.model!r}. The nearest it has: {nearest}."
