"""What a browser does with a link to a stored file."""

import contextlib

from playwright.async_api import Error

from tests.harness.files import upload

SCRIPT = "<script>localStorage.setItem('ran', 'yes')</script>"
SVG = f'<svg xmlns="http://www.w3.org/2000/svg" width="7" height="7">{SCRIPT}</svg>'
SHOW = """async url => {
    const image = Object.assign(new Image(), {src: url});
    await image.decode();
    return image.naturalWidth;
}"""


async def test_a_page_on_another_origin_shows_an_image_with_no_login(site):
    file = await upload(site.api, SVG.encode(), "image/svg+xml", "a.svg")
    page = await site.context.new_page()
    await page.goto(f"{site.gateway.url}/healthz")

    assert not file["url"].startswith(site.gateway.url)
    assert await page.evaluate(SHOW, file["url"]) == 7


async def test_an_uploaded_page_does_not_run_on_our_origin(site):
    page = await site.context.new_page()

    for media_type in ("text/html", "image/svg+xml", "application/xml", "text/plain", "image/png"):
        file = await upload(site.api, SVG.encode(), media_type, "a.html")
        with contextlib.suppress(Error):  # which is how Playwright says that a download began
            await page.goto(file["url"])

    page = await site.context.new_page()
    await page.goto(f"{site.replica.url}/healthz")
    assert await page.evaluate("localStorage.getItem('ran')") is None
