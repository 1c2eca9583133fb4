"""Stored files in prompts and replies, and what a browser does with their links."""

import base64

import pytest
from playwright.async_api import expect

from tests.harness.files import upload
from tests.harness.nginx import Nginx

PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
SCRIPT = "<script>localStorage.setItem('ran', 'yes'); fetch('/ran')</script>"
PAGE = f"<!doctype html><h1>Hello</h1>{SCRIPT}"
SVG = f'<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9">{SCRIPT}</svg>'


async def stored(site, name, media_type, data):
    return {"id": (await upload(site.api, data, media_type, name))["id"]}


async def is_drawn(picture, width=1):
    await expect(picture).to_have_js_property("naturalWidth", width)


async def test_an_uploaded_image_shows_and_an_edit_keeps_it(site):
    files = [
        await stored(site, "dot.png", "image/png", PIXEL),
        await stored(site, "broken.png", "image/png", b"not a picture"),
    ]
    tab = await site.open((await site.start("look", agentId="shout", files=files))["sessionId"])
    picture = tab.page.locator(".prompt").get_by_role("img", name="dot.png")
    await is_drawn(picture)
    await expect(tab.page.get_by_role("link", name="broken.png 13 B")).to_be_visible()
    await tab.edit("again")
    await tab.shows("0 AGAIN")
    await is_drawn(picture)


@pytest.mark.parametrize("settings", [{"file_link_s": 4}])
async def test_a_page_that_stays_open_gets_fresh_links(site):
    files = [await stored(site, "notes.txt", "text/plain", b"notes")]
    tab = await site.open((await site.start("look", agentId="shout", files=files))["sessionId"])
    await tab.ends()
    link = tab.page.get_by_role("link", name="notes.txt")
    await expect(link).not_to_have_attribute("href", await link.get_attribute("href"))


async def test_a_reply_gives_an_image_and_a_download_under_a_path_prefix(site, need):
    need("nginx")
    location = f"location /chat/ {{ proxy_pass {site.replica.url}/; }}"
    nginx = Nginx(site.cluster.folder, f"server {{ listen LISTEN; {location} }}")
    site.cluster.processes.append(nginx)
    await nginx.start()
    tab = await site.open(key=None)
    await tab.page.goto(f"{nginx.url}/chat/")
    await tab.sign_in(site.key)
    await tab.send("draw", "scripted")
    site.say("draw", ["file", PIXEL.hex(), "image/png", "dot.png"])
    await is_drawn(tab.reply.get_by_role("img", name="dot.png"))
    site.say("draw", ["file", b"a,b\n".hex(), "text/csv", "sums.csv"], ["end"])
    await tab.ends()

    await tab.page.reload()
    await is_drawn(tab.reply.get_by_role("img", name="dot.png"))
    async with tab.page.expect_download() as downloading:
        await tab.reply.get_by_role("link", name="sums.csv").click()
    download = await downloading.value
    assert download.suggested_filename == "sums.csv"
    assert (await download.path()).read_bytes() == b"a,b\n"


@pytest.mark.parametrize(
    ("name", "media_type", "text"),
    [("page.html", "text/html", PAGE), ("drawing.svg", "image/svg+xml", SVG)],
    ids=["html", "svg"],
)
async def test_an_uploaded_document_runs_no_script_on_our_origin(site, name, media_type, text):
    files = [await stored(site, name, media_type, text.encode())]
    tab = await site.open((await site.start("look", agentId="shout", files=files))["sessionId"])
    requested = []
    site.context.on("request", lambda request: requested.append(request.url))
    link = tab.page.get_by_role("link", name=name)
    if name.endswith(".svg"):
        await is_drawn(link.get_by_role("img"), 9)

    async with tab.page.expect_download() as downloading:
        await link.click()
    assert (await (await downloading.value).path()).read_text() == text
    assert await tab.page.evaluate("localStorage.getItem('ran')") is None
    assert [url for url in requested if url.endswith("/ran")] == []


async def test_a_part_of_an_unknown_type_is_skipped(site):
    turn = await site.start("hello", agentId="shout")
    tab = await site.open(turn["sessionId"])
    await tab.ends()

    async def from_a_newer_server(route):
        page = await (await route.fetch()).json()
        for message in page["items"]:
            message["parts"].insert(0, {"type": "hologram", "text": "unseen"})
        await route.fulfill(json=page)

    await tab.page.route("**/messages?*", from_a_newer_server)
    await tab.page.reload()
    await tab.shows("0 HELLO")
    await expect(tab.prompts).to_have_text(["hello"])
    await expect(tab.transcript).not_to_contain_text("unseen")
    await tab.page.unroute_all(behavior="wait")
