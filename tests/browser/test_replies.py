"""What a reply looks like, and what can be done with it."""

from playwright.async_api import expect

CODE = 'def greet():\n    return "<hi>"'


async def test_markdown_with_a_table_and_copyable_code(site):
    await site.context.grant_permissions(["clipboard-read", "clipboard-write"])
    tab = await site.open()
    await tab.send("doc", "scripted")
    site.say("doc", *f"**Bold**\n\n| a | b |\n|---|---|\n| 1 | 2 |\n\n```python\n{CODE}\n```")
    await expect(tab.reply.locator("strong")).to_have_text("Bold")
    await expect(tab.reply.get_by_role("cell")).to_have_text(["1", "2"])
    await expect(tab.reply.locator(".hljs-keyword")).to_have_text(["def", "return"])
    site.say("doc", ["end"])
    await tab.ends()
    await tab.button("Copy code").click()
    await expect(tab.button("Copied")).to_be_visible()
    assert await tab.page.evaluate("navigator.clipboard.readText()") == CODE


async def test_thinking_and_tools_are_folded_and_stay_as_they_were_left(site):
    tab = await site.open()
    await tab.send("work", "scripted")
    site.say("work", ["Thinking", "Let me see."], ["ToolUse", "a", "weather", {"city": "Oslo"}])
    card = tab.reply.locator(".card")
    await expect(card).to_contain_text("Running")
    await expect(tab.reply).not_to_contain_text("Let me see.")
    await tab.reply.get_by_text("Thought process").click()
    await card.get_by_text("weather").click()
    site.say("work", ["ToolResult", "a", "4 °C"], ["Data", "sources", ["met.no"]], "Cold.", ["end"])
    await tab.ends()
    await expect(tab.button("Regenerate")).to_be_visible()
    for text in ["Let me see.", "4 °C", "Done", "met.no", "Cold."]:
        await expect(tab.reply.get_by_text(text)).to_be_visible()


WATCH = """() => {
  const paragraph = document.querySelector(".reply .markdown p");
  window.seen = new Set();
  new MutationObserver(() => {
    const replies = document.querySelectorAll(".reply").length;
    seen.add([replies, paragraph.isConnected, paragraph.textContent].join());
  }).observe(document.body, { subtree: true, childList: true, characterData: true });
}"""


async def test_a_finished_reply_keeps_its_very_elements(site):
    tab = await site.open(await site.create("Steady"))
    await tab.send("story", "scripted")
    site.say("story", "All of it")
    await tab.shows("All of it")
    await tab.page.evaluate(WATCH)
    async with tab.page.expect_response(lambda response: "/messages" in response.url):
        site.say("story", ["end"])
    await tab.ends()
    await expect(tab.page.get_by_role("status").filter(has_text="Reply: All of it")).to_have_count(
        1
    )
    await tab.page.evaluate("new Promise(requestIdleCallback)")
    assert await tab.page.evaluate("[...seen]") == ["1,true,All of it"]


async def test_stop_keeps_the_partial_reply(site):
    tab = await site.open()
    await tab.send("story", "scripted")
    site.say("story", "Once upon")
    await tab.shows("Once upon")
    await tab.button("Stop").click()
    await tab.ends("stopped")
    _, stored = await site.api.history(tab.conversation_id)
    assert (stored["status"], stored["content"]) == ("stopped", "Once upon [stopped]")
    await tab.page.reload()
    await tab.shows("Once upon")
    await expect(tab.reply.get_by_text("Stopped", exact=True)).to_be_visible()


async def test_edit_and_regenerate_start_a_new_branch(site):
    tab = await site.open()
    await tab.send("first", "shout")
    await tab.shows("0 FIRST")
    await tab.send("second")
    await tab.shows("2 SECOND")

    await tab.edit("changed")
    await tab.shows("0 CHANGED")
    await expect(tab.prompts).to_have_text(["changed"])

    site.say("changed", "Another take", ["end"])
    await tab.page.get_by_role("combobox", name="Agent").select_option("scripted")
    await tab.button("Regenerate").click()
    await tab.shows("Another take")
    await tab.ends()
    stored = await site.api.history(tab.conversation_id)
    assert [message["content"] for message in stored] == ["changed", "Another take"]


async def test_a_failure_says_why_and_keeps_its_text(site):
    tab = await site.open()
    await tab.send("story", "scripted")
    site.say("story", "So far", ["fail", "The model is overloaded."])
    await expect(tab.reply).to_contain_text("This reply failed. The model is overloaded.")
    await tab.shows("So far")
    await expect(tab.button("Retry")).to_be_visible()


async def test_a_queued_reply_says_so_until_a_worker_comes(site):
    site.worker.kill()
    tab = await site.open()
    await tab.send("later", "shout")
    await expect(tab.reply).to_contain_text("Queued")
    await site.start_worker()
    await tab.shows("0 LATER")
    await expect(tab.reply).not_to_contain_text("Queued")


async def test_approvals_survive_a_reload_and_can_go_either_way(site):
    tab = await site.open()
    await tab.send("buy", "careful")
    await expect(tab.page.get_by_role("group", name="Approval for pay")).to_contain_text("amount")
    await tab.page.reload()
    await tab.button("Approve").click()
    await tab.shows("Paid.")
    await tab.send("again")
    await tab.button("Deny").click()
    await tab.shows("Not paid.")
    await expect(tab.reply.locator(".card")).to_contain_text("Denied")


async def test_hostile_text_runs_nothing_and_fetches_nothing(site):
    bait = f"{site.gateway.url}/bait"
    markup = [
        "<script>window.ran = 1</script>",
        f'<img src="{bait}" onerror="window.ran = 1">',
        f'<svg onload="window.ran = 1"></svg><iframe src="{bait}"></iframe>',
        f"<style>@import '{bait}';</style>",
    ]
    links = ["[one](javascript:window.ran=1)", "<javascript:window.ran=1>", f"![picture]({bait})"]
    hostile = "\n\n".join([*markup, *links, '```"><img src=bait>\ncode\n```'])
    tab = await site.open()
    requested = []
    site.context.on("request", lambda request: requested.append(request.url))
    await tab.send("attack", "scripted")
    site.say(
        "attack",
        ["Thinking", hostile],
        ["ToolUse", "a", markup[1], {"x": hostile}],
        ["ToolResult", "a", hostile],
        *hostile,
        ["end"],
    )
    await tab.ends()
    for summary in await tab.reply.locator("summary").all():
        await summary.click()
    await site.api.patch(f"/api/conversations/{tab.conversation_id}", json={"title": markup[1]})
    await expect(tab.page.get_by_role("heading", level=1)).to_have_text(markup[1])

    for text in markup:
        await expect(tab.text).to_contain_text(text)
    await expect(tab.reply.locator("script, img, iframe, style, [onload]")).to_have_count(0)
    targets = await tab.reply.locator("a").evaluate_all("links => links.map(a => a.href)")
    assert targets
    assert all(target.startswith(bait) for target in targets)
    assert await tab.page.evaluate("window.ran") is None
    assert [url for url in requested if "bait" in url or not url.startswith(site.gateway.url)] == []
