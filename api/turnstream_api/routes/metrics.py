"""`/metrics` on the public port, where it is closed unless it has a key of its own."""

from fastapi import APIRouter, Request, Response

from turnstream.ops import scrape
from turnstream_api.auth.identity import NoLogin, unauthorized
from turnstream_api.replica import Here

router = APIRouter(tags=["health"])


@router.get("/metrics", response_class=Response)
async def get_metrics(request: Request, replica: Here) -> Response:
    """This replica's Prometheus metrics. Send `TURNSTREAM_METRICS_KEY` as a bearer token."""
    if key := replica.settings.metrics_key:
        if not scrape.has_key(request.headers.get("authorization", ""), key):
            raise unauthorized()
    elif isinstance(login := request.app.state.authenticate, NoLogin):
        await login(request)
    else:
        raise unauthorized("Set TURNSTREAM_METRICS_KEY, or scrape TURNSTREAM_METRICS_PORT.")
    return Response(await scrape.scrape(replica.backend), media_type=scrape.CONTENT_TYPE)
