"""The chat page as a test sees it: found by role and name, as a screen reader would."""

from contextlib import suppress

from playwright.async_api import Error, Page, expect

from tests.harness.processes import eventually


class Tab:
    def __init__(self, page: Page):
        self.page = page
        self.box = page.get_by_role("textbox", name="Message", exact=True)
        self.token_field = page.get_by_label("API key or token")
        self.transcript = page.get_by_role("region", name="Messages")
        self.sidebar = page.get_by_role("navigation", name="Conversations")
        self.prompts = page.locator(".prompt .bubble")
        self.replies = page.locator(".reply")
        self.reply = self.replies.last
        self.text = self.reply.locator("> .markdown")
        self.editor = page.get_by_role("textbox", name="Edit message")
        self.prompt_versions = page.get_by_role("group", name="Versions of this message")
        self.reply_versions = page.get_by_role("group", name="Versions of this reply")

    @property
    def conversation_id(self):
        return self.page.url.partition("#/c/")[2]

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    async def sign_in(self, token, remember=False):
        await self.token_field.fill(token)
        await self.page.get_by_label("Stay signed in").set_checked(remember)
        await self.button("Sign in").click()
        await expect(self.sidebar).to_be_visible()

    async def evaluate(self, expression):
        """Unlike the page's own `evaluate`, this works after the back/forward cache."""
        session = await self.page.context.new_cdp_session(self.page)
        answer = await session.send("Runtime.evaluate", {"expression": expression})
        await session.detach()
        return answer["result"].get("value")

    async def until(self, expression, value):
        async def has_value():
            with suppress(Error):  # the page is between two documents
                return await self.evaluate(expression) == value

        await eventually(has_value, 30)

    async def send(self, prompt, agent=None):
        if agent:
            await self.page.get_by_role("combobox", name="Agent").select_option(agent)
        await expect(self.button("Send")).to_be_visible()
        await self.box.fill(prompt)
        await self.box.press("Enter")
        await expect(self.prompts.last).to_have_text(prompt)

    async def edit(self, prompt):
        """Reword the first prompt."""
        await self.button("Edit").first.click()
        await self.editor.fill(prompt)
        await self.button("Save and send").click()

    async def shows(self, text, **options):
        await expect(self.text).to_have_text(text, **options)

    async def ends(self, status="complete", **options):
        await expect(self.reply).to_have_attribute("data-status", status, **options)

    async def choose(self, title, action):
        await self.sidebar.get_by_role("link", name=title, exact=True).hover()
        await self.button(f"Options for {title}").click()
        await self.page.get_by_role("menuitem", name=action, exact=True).click()
