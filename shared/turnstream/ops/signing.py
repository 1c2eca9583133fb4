"""Signatures by the Standard Webhooks scheme."""

import base64
import hmac
from collections.abc import Sequence

from turnstream.errors import SetupError

MIN_KEY_BYTES = 16


def keys_in(secrets: str) -> list[bytes]:
    """The keys in `whsec_…,whsec_…`. There are two while a receiver moves to a new one."""
    try:
        keys = [_decode(secret) for secret in secrets.replace(",", " ").split()]
    except ValueError:
        keys = []
    if not keys or min(map(len, keys)) < MIN_KEY_BYTES:
        raise SetupError(
            f"TURNSTREAM_WEBHOOK_SECRET must be whsec_ and at least {MIN_KEY_BYTES} bytes in "
            "base64. Make one with: echo whsec_$(openssl rand -base64 32)"
        )
    return keys


def _decode(secret: str) -> bytes:
    digits = secret.removeprefix("whsec_").rstrip("=")
    return base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True)


def signed_headers(keys: Sequence[bytes], id: str, timestamp: int, body: bytes) -> dict[str, str]:
    content = f"{id}.{timestamp}.".encode() + body
    digests = (base64.b64encode(hmac.digest(key, content, "sha256")).decode() for key in keys)
    return {
        "webhook-id": id,
        "webhook-timestamp": str(timestamp),
        "webhook-signature": " ".join(f"v1,{digest}" for digest in digests),
    }
