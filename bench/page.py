"""Measures the compiled chat page in headless Chromium: `python -m bench.page`.

PostgreSQL, Redis, a replica, a worker and the browser all run on this machine. "Painted" means
that the main thread has finished the frame that holds the change.
"""

import asyncio
import os
import statistics
import tempfile
from contextlib import AsyncExitStack

from tests.browser.site import Site, running_site
from tests.browser.tab import Tab
from tests.harness.cluster import Cluster
from tests.harness.services import Postgres, RedisServer, program
from turnstream_api.http.page import STATIC

MESSAGES = 2000
OPENINGS = 10
TOKENS = 500
REPLY = """Reply {n} has **bold** text, `code` and a [link](https://example.com), in a paragraph
that is long enough to wrap on a wide screen, as most of what a model writes is.

- A first point
- A second point
"""
EXTRAS = "\n```python\ndef f(x):\n    return x + 1\n```\n\n| a | b |\n|---|---|\n| 1 | 2 |\n"
LARGE_REPLIES = {
    "paragraphs": ("", "Some **bold** words and some plain ones, enough of them for a line.\n\n"),
    "one paragraph": ("", "one endless line "),
    "one code block": ("```js\n", "const total = items.length + 1;\n"),
    "one table": (
        "| a | b |\n|---|---|\n",
        "| a cell with some words | and another one beside it |\n",
    ),
}

PROBES = """
window.painted = () => new Promise(done => requestAnimationFrame(() => {
  const { port1, port2 } = new MessageChannel();
  port1.onmessage = () => done(performance.now());
  port2.postMessage(0);
}));
window.watch = look => new MutationObserver(look).observe(document, {
  subtree: true, childList: true, characterData: true, attributeFilter: ["data-status"],
});
window.shown = selector => new Promise(done => {
  const observer = new MutationObserver(() => {
    if (!document.querySelector(selector)) return;
    observer.disconnect();
    done(painted());
  });
  observer.observe(document, { subtree: true, childList: true, attributes: true });
});
window.opened = shown(".reply");
"""
COUNT_FRAMES = """() => {
  const gaps = (window.gaps = []);
  let last;
  requestAnimationFrame(function frame(now) {
    if (last) gaps.push(now - last);
    last = now;
    if (gaps === window.gaps) requestAnimationFrame(frame);
  });
}"""
TIME_TOKENS = """() => {
  window.delays = [];
  let seen = Date.now();
  watch(async () => {
    const text = document.querySelector(".rows > :last-child").lastElementChild.textContent;
    const stamps = [...text.matchAll(/@(\\d+)/g)].map(match => +match[1]).filter(at => at > seen);
    if (!stamps.length) return;
    seen = stamps.at(-1);
    await painted();
    delays.push(...stamps.map(at => Date.now() - at));
  });
}"""
TIME_KEYS = """() => {
  window.delays = [];
  addEventListener("keydown", async ({ key, timeStamp }) => {
    if (key !== "Escape") delays.push((await painted()) - timeStamp);
    else window.stopped = shown("[data-status=stopped]").then(at => at - timeStamp);
  }, true);
}"""


def report(name: str, samples: list[float]) -> None:
    p95 = statistics.quantiles(samples, n=20, method="inclusive")[-1]
    figures = f"{statistics.median(samples):7.0f} {p95:7.0f} {max(samples):7.0f} {len(samples):7}"
    print(f"{name:<52}{figures}", flush=True)


async def fill(site: Site) -> str:
    conversation = await site.create("A long conversation")
    for n in range(MESSAGES // 2):
        reply = REPLY.format(n=n) + (EXTRAS if n % 4 == 0 else "")
        for role, content in ("user", f"Question {n}?"), ("assistant", reply):
            path = f"/api/conversations/{conversation}/messages"
            (await site.api.post(path, json={"role": role, "content": content})).raise_for_status()
    return conversation


async def opening(site: Site, conversation: str) -> float:
    """From the start of navigation, with an empty cache, to the newest messages being painted."""
    tab = await site.open(conversation)
    elapsed: float = await tab.page.evaluate("opened")
    devtools = await site.context.new_cdp_session(tab.page)
    await devtools.send("Network.clearBrowserCache")
    await tab.page.close()
    return elapsed


async def scrolling(site: Site, tab: Tab, pixels: int) -> list[float]:
    """The time between frames during a brisk scroll with the wheel. Positive is upwards."""
    devtools = await site.context.new_cdp_session(tab.page)
    await tab.page.evaluate(COUNT_FRAMES)
    gesture = {"x": 700, "y": 300, "yDistance": pixels, "speed": 3000, "gestureSourceType": "mouse"}
    await devtools.send("Input.synthesizeScrollGesture", gesture)
    gaps: list[float] = await tab.page.evaluate("[gaps, (gaps = null)][0]")
    return gaps


async def tokens(site: Site, tab: Tab, name: str) -> list[float]:
    """From the agent's `yield`, which is before the API has the token, at 50 tokens a second."""
    await tab.page.locator(".agent-select select").select_option("scripted")
    await tab.page.evaluate(TIME_TOKENS)
    await tab.page.locator("#prompt").fill(name)
    await tab.page.keyboard.press("Enter")
    await tab.ends("streaming")
    site.say(name, *([["clock"], ["sleep", 0.02]] * 50 + ["\n\n"]) * (TOKENS // 50), ["end"])
    await asyncio.sleep(TOKENS * 0.02)
    await site.until(tab.page, f"delays.length >= {TOKENS}")
    delays: list[float] = await tab.page.evaluate("delays")
    return delays


async def large_reply(site: Site, name: str, start: str, piece: str) -> None:
    """Types while 200 KB arrive in ten seconds, and then stops the reply."""
    tab = await site.open()
    await tab.send(name, "scripted")
    await tab.page.evaluate(TIME_KEYS)
    pieces = 200_000 // len(piece) + 1
    site.say(name, start, *[piece * 4, ["sleep", 40 / pieces]] * (pieces // 4 + 1), "Last")
    while not await tab.page.evaluate(
        "document.querySelector('.reply').textContent.endsWith('Last')"
    ):
        await tab.page.keyboard.type("typing", delay=100)
    report(f"200 KB as {name}: key to paint", await tab.page.evaluate("delays"))
    await tab.page.keyboard.press("Escape")
    print(f"{f'200 KB as {name}: Stop to paint':<52}{await tab.page.evaluate('stopped'):7.0f}")
    await tab.page.close()


async def measure(site: Site) -> None:
    await site.context.add_init_script(PROBES)
    conversation = await fill(site)
    print(f"{'milliseconds':<52}{'median':>7} {'p95':>7} {'max':>7} {'n':>7}")
    report(
        f"Open {MESSAGES} messages", [await opening(site, conversation) for _ in range(OPENINGS)]
    )

    tab = await site.open(conversation)
    await tab.page.evaluate("opened")
    report("Token to paint", await tokens(site, tab, "first"))
    await tab.page.reload()
    await tab.page.evaluate("opened")
    report("Frame time, scrolling up while pages load", await scrolling(site, tab, 30_000))
    while await tab.page.locator(".earlier").count():
        await tab.page.evaluate("document.querySelector('.earlier')?.click(), painted()")
    loaded = await tab.page.locator("article").count()
    report(f"Frame time, scrolling with {loaded} loaded", await scrolling(site, tab, 30_000))
    report(f"Token to paint with {loaded} loaded", await tokens(site, tab, "second"))
    await tab.page.close()

    for name, (start, piece) in LARGE_REPLIES.items():
        await large_reply(site, name, start, piece)
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")


async def main() -> None:
    if not (chromium := program("chromium")) or not (STATIC / "index.html").exists():
        raise SystemExit("This needs chromium on PATH, and the page built: see docs/browser.md.")
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        postgres, redis = Postgres(), RedisServer(folder)
        stack.callback(postgres.remove)
        stack.callback(redis.kill)
        cluster = Cluster(folder, await redis.start(), (await postgres.start()).new_database())
        stack.push_async_callback(cluster.close)
        await cluster.migrate()
        await measure(await stack.enter_async_context(running_site(cluster, chromium)))


if __name__ == "__main__":
    asyncio.run(main())
