"""Who is logged in, and requests that are meant for one owner only."""

from tests.harness.checks import one_storage

pytestmark = one_storage


async def test_it_names_the_owner_and_is_never_cached(local):
    await local.api()
    answer = await local.client("bob").get("/api/me")
    assert (answer.json(), answer.headers["cache-control"]) == ({"owner": "bob"}, "no-store")
    assert (await local.client(None).get("/api/me")).status_code == 401


async def test_a_request_that_expects_another_owner_does_nothing(local):
    await local.api()
    bob = local.client("bob")

    async def create(expected):
        headers = {"x-turnstream-expect-owner": expected}
        return (await bob.post("/api/conversations", json={}, headers=headers)).status_code

    assert [await create(owner) for owner in ("ada", "Bob", "", "%ff")] == [401] * 4
    assert (await bob.json("GET", "/api/conversations"))["items"] == []
    assert [await create(owner) for owner in ("bob", "b%6Fb")] == [201] * 2
