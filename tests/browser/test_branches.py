"""Edits, regenerates and retries add versions, and the arrows move between them."""

import pytest
from playwright.async_api import expect

from tests.harness.processes import eventually
from tests.harness.provider import call, refuse, say


@pytest.fixture
def settings(provider):
    return {"openai_base_url": provider.url}


async def contents(site, conversation):
    return [message["content"] for message in await site.api.history(conversation)]


async def ask(site, prompt, **fields):
    """Have `shout` answer, to the end. Returns the conversation's id."""
    body = {"prompt": prompt, "agentId": "shout", **fields}
    return (await site.api.json("POST", "/turn", json=body))["sessionId"]


async def open_unaware(site, conversation):
    """A tab that loads its messages, but whose polls for changes fail until they are unrouted."""
    polls = f"**/api/conversations/{conversation}"
    await site.context.route(polls, lambda route: route.fulfill(status=502))
    return await site.open(conversation)


async def top_of(element):
    return (await element.bounding_box())["y"]


async def test_a_regenerate_that_the_model_refuses_keeps_the_good_answer(site, provider):
    provider.script(say("A good answer."), refuse(400, "No."))
    tab = await site.open()
    await tab.send("question", "clerk")
    await tab.ends()
    await tab.button("Regenerate").click()
    await tab.ends("failed")
    await expect(tab.reply_versions).to_contain_text("2 / 2")
    await expect(tab.button("Retry")).to_be_visible()
    await expect(tab.button("Regenerate")).to_be_visible()

    await tab.button("Previous version").click()
    await tab.shows("A good answer.")
    await expect(tab.reply_versions).to_contain_text("1 / 2")
    provider.script(say("Next."))
    await tab.send("more")
    await tab.shows("Next.")
    assert [m["content"] for m in provider.messages] == ["question", "A good answer.", "more"]


async def test_a_regenerate_on_a_page_that_missed_an_exchange_keeps_it(site):
    conversation = await ask(site, "first")
    tab = await open_unaware(site, conversation)
    await tab.shows("0 FIRST")
    await ask(site, "missed", sessionId=conversation)
    await expect(tab.prompts).to_have_text(["first"])

    await tab.button("Regenerate").click()
    await expect(tab.reply_versions).to_contain_text("2 / 2")
    await tab.ends()
    await expect(tab.prompts).to_have_text(["first"])
    await site.context.unroute_all(behavior="wait")
    await tab.button("Previous version").click()
    await tab.shows("2 MISSED")
    await expect(tab.prompts).to_have_text(["first", "missed"])


@pytest.mark.parametrize("lost", ["request", "answer"])
async def test_an_edit_with_the_network_cut_is_all_or_nothing(site, lost):
    conversation = await ask(site, "old")
    tab = await site.open(conversation)
    await tab.shows("0 OLD")
    writes = []

    async def cut(route):
        if route.request.method != "GET":
            if lost == "answer":
                await route.fetch()
            writes.append((route.request.method, route.request.url))
        await route.abort()

    await tab.page.route("**/*", cut)
    await tab.edit("new")
    await eventually(lambda: len(writes) >= 2)
    assert set(writes) == {("POST", f"{site.gateway.url}/turn")}
    stored = {"request": ["old", "0 OLD"], "answer": ["new", "0 NEW"]}[lost]
    assert await contents(site, conversation) == stored
    await expect(tab.editor).to_have_value("new")
    await tab.shows("0 OLD")

    await tab.page.unroute_all(behavior="wait")
    await tab.shows("0 NEW")
    await expect(tab.prompts).to_have_text(["new"])
    await expect(tab.prompt_versions).to_contain_text("2 / 2")
    await tab.button("Previous version").click()
    await tab.shows("0 OLD")
    await expect(tab.prompts).to_have_text(["old"])


@pytest.mark.parametrize("settings", [{"max_prompt_chars": 10}])
async def test_a_refused_edit_keeps_its_text_and_the_running_reply(site):
    tab = await site.open()
    await tab.send("story", "scripted")
    site.say("story", "one ")
    await tab.shows("one")
    await tab.edit("far too many words")
    await expect(tab.page.get_by_role("alert")).to_be_visible()
    site.say("story", "two")
    await tab.shows("one two")
    await expect(tab.editor).to_have_value("far too many words")

    site.say("short", "Fine.", ["end"])
    await tab.editor.fill("short")
    await tab.editor.press("Enter")
    await tab.shows("Fine.")
    await tab.button("Previous version").click()
    await tab.ends("stopped")
    await tab.shows("one two")


WATCH_CARD = """() => {
  const card = document.querySelector(".reply .card");
  window.seen = new Set();
  new MutationObserver(() => seen.add(card.isConnected && card.textContent.includes("Done")))
    .observe(document.body, { subtree: true, childList: true, characterData: true });
}"""


async def test_retry_keeps_a_finished_tool_call_on_show_and_does_not_run_it_again(site, provider):
    provider.script(call("refund"), refuse(400, "No."), say("Refunded."))
    tab = await site.open()
    await tab.send("refund me", "clerk")
    await tab.ends("failed")
    await tab.page.evaluate(WATCH_CARD)
    await tab.button("Retry").click()
    await tab.shows("Refunded.")
    await tab.ends()
    await expect(tab.reply_versions).to_contain_text("2 / 2")
    assert await tab.page.evaluate("[...seen]") == [True]

    # The failed version is still there. Its Retry leads to the version that did the work.
    await tab.button("Previous version").click()
    await tab.ends("failed")
    await tab.button("Retry").click()
    await tab.shows("Refunded.")
    await expect(tab.reply_versions).to_contain_text("2 / 2")
    assert (site.scripts / "refunds").read_text() == "refund\n"
    assert [m["role"] for m in provider.messages] == ["user", "assistant", "tool"]


async def test_arrows_work_by_keyboard_after_a_reload_and_in_a_second_tab(site):
    conversation = await ask(site, "one")
    first, _ = await site.api.history(conversation)
    for prompt in "two", "three":
        await ask(site, prompt, replaces=first["id"])
    tab, other = await site.open(conversation), await site.open(conversation)
    await expect(other.prompt_versions).to_match_aria_snapshot("""
      - group "Versions of this message":
        - button "Previous version"
        - text: Version 3 of 3
        - button "Next version" [disabled]
    """)

    await tab.button("Previous version").focus()
    for _ in range(3):
        await tab.page.keyboard.press("Enter")
    for each in tab, other:
        await each.shows("0 ONE")
        await expect(each.prompts).to_have_text(["one"])
        await expect(each.prompt_versions).to_contain_text("1 / 3")
    await expect(tab.button("Previous version")).to_be_focused()

    await tab.page.reload()
    await tab.shows("0 ONE")
    await tab.button("Next version").click()
    for each in tab, other:
        await each.shows("0 TWO")


async def test_arrows_leave_a_running_reply_and_come_back_to_it(site):
    conversation = await ask(site, "story")
    tab, other = await site.open(conversation), await site.open(conversation)
    await tab.page.get_by_role("combobox", name="Agent").select_option("scripted")
    await tab.button("Regenerate").click()
    site.say("story", "one ")
    for each in tab, other:
        await each.shows("one")

    await tab.button("Previous version").click()
    for each in tab, other:
        await each.shows("0 STORY")
        await expect(each.button("Send")).to_be_visible()
    site.say("story", "two ")
    await other.button("Next version").click()
    for each in other, tab:
        await each.shows("one two")
        await expect(each.button("Stop")).to_be_visible()
    site.say("story", "three", ["end"])
    for each in other, tab:
        await each.shows("one two three")
        await each.ends()
        await expect(each.replies).to_have_count(1)
    await expect(tab.button("Previous version")).to_be_focused()


async def test_a_reply_that_waits_behind_another_branch_says_so(site):
    conversation = await ask(site, "buy")
    tab = await site.open(conversation)
    await tab.page.get_by_role("combobox", name="Agent").select_option("careful")
    await tab.button("Regenerate").click()
    await tab.ends("waiting")
    await tab.button("Previous version").click()
    await tab.shows("0 BUY")
    await tab.send("next", "shout")
    await expect(tab.reply).to_contain_text("the replies on other branches have ended")

    await tab.button("Next version").click()
    await tab.button("Deny").click()
    await tab.shows("Not paid.")
    await tab.button("Previous version").click()
    await tab.shows("2 NEXT")


async def post(site, conversation, texts):
    for n, text in enumerate(texts):
        body = {"role": "assistant" if n % 2 else "user", "content": text}
        await site.api.json("POST", f"/api/conversations/{conversation}/messages", json=body)


async def test_a_switch_far_from_the_end_keeps_the_place_and_the_focus(site):
    conversation = await site.create("Long")
    await post(site, conversation, [f"long {n}" for n in range(180)])
    await ask(site, "short\n" * 5, replaces=(await site.api.history(conversation))[20]["id"])
    tab = await site.open(conversation)
    await expect(tab.prompts).to_have_count(11)
    await tab.ends()
    top = await top_of(tab.prompt_versions)

    for _ in range(2):
        for arrow, count in ("Previous version", 90), ("Next version", 11):
            await tab.button(arrow).click()
            await expect(tab.prompts).to_have_count(count)
            await expect(tab.button("Jump to the latest")).to_have_count(int(count == 90))
            assert await top_of(tab.prompt_versions) == pytest.approx(top, abs=1)
            await expect(tab.button(arrow)).to_be_focused()
    await tab.button("Previous version").click()
    await expect(tab.prompts).to_have_text([f"long {n}" for n in range(0, 180, 2)])

    # With the arrows at the top of the screen, the short branch cannot fill the rest of it.
    await tab.prompt_versions.evaluate("arrows => arrows.scrollIntoView()")
    top = await top_of(tab.prompt_versions)
    await tab.button("Next version").click()
    await expect(tab.prompts).to_have_count(11)
    assert await top_of(tab.prompt_versions) == pytest.approx(top, abs=1)


async def test_a_page_that_missed_an_edit_shows_one_whole_branch_and_then_the_other(site):
    conversation = await site.create("Long")
    await post(site, conversation, [f"old {n}" for n in range(60)])
    first, *_ = await site.api.history(conversation)
    tab = await open_unaware(site, conversation)
    await expect(tab.prompts).to_have_count(20)
    await ask(site, "new", replaces=first["id"])

    await tab.transcript.evaluate("view => view.scrollTo(0, 0)")
    await expect(tab.prompts).to_have_text([f"old {n}" for n in range(0, 60, 2)])
    await site.context.unroute_all(behavior="wait")
    await tab.shows("0 NEW")
    await expect(tab.prompts).to_have_text(["new"])
