import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import httpx
import pytest
from fastapi import FastAPI

from turnstream_api.http.page import add_page

ROOT = Path(__file__).parents[3]
SCRIPT = "console.log('page');\n" * 100


@pytest.fixture
def static(tmp_path):
    (tmp_path / "assets").mkdir()
    (tmp_path / "index.html").write_text("<p>the page</p>")
    (tmp_path / "docs.html").write_text("<p>the reference</p>")
    (tmp_path / "assets" / "index-abc.js").write_text(SCRIPT)
    return tmp_path


async def get(static, path, prefix="", **headers):
    app, outer = FastAPI(docs_url=None), FastAPI(docs_url=None)
    add_page(app, static)
    outer.mount(prefix, app)
    async with httpx.AsyncClient(transport=httpx.ASGITransport(outer), base_url="http://t") as http:
        return await http.get(path, headers=headers)


@pytest.mark.parametrize(("path", "words"), [("/", "the page"), ("/docs", "the reference")])
async def test_a_page_is_never_stale_and_may_load_nothing_from_elsewhere(static, path, words):
    response = await get(static, path)
    assert response.text == f"<p>{words}</p>"
    assert response.headers["cache-control"] == "no-cache"
    policy = [rule.split() for rule in response.headers["content-security-policy"].split(";")]
    assert ["default-src", "'none'"] in policy
    assert ["frame-ancestors", "'none'"] in policy
    sources = {source for name, *sources in policy if name.endswith("-src") for source in sources}
    assert sources == {"'none'", "'self'", "data:"}


@pytest.mark.parametrize("encoding", ["gzip", "identity"])
async def test_assets_are_cached_for_good_under_any_prefix(static, encoding):
    path = "/chat/assets/index-abc.js"
    response = await get(static, path, "/chat", **{"Accept-Encoding": encoding})
    assert response.text == SCRIPT
    assert response.headers.get("content-encoding", "identity") == encoding
    assert response.headers["content-type"].startswith("text/javascript")
    assert "immutable" in response.headers["cache-control"]


@pytest.mark.parametrize("name", ["gone.js", "..%2Findex.html", "%2E%2E", "%00", "*", "x" * 5000])
async def test_any_other_asset_name_is_not_found(static, name):
    assert (await get(static, f"/assets/{name}")).status_code == 404


@pytest.mark.parametrize("path", ["/", "/docs"])
async def test_a_page_that_was_not_built_says_how_to_get_it(tmp_path, path):
    response = await get(tmp_path / "missing", path)
    assert response.status_code == 200
    assert "npm run build" in response.text
    assert (await get(tmp_path / "missing", "/assets/index.js")).status_code == 404


@pytest.fixture
def checkout(tmp_path):
    """The source as git has it, and an empty `bin` beside it that is the build's whole PATH."""
    source = tmp_path / "source"
    generated = shutil.ignore_patterns("static", "__pycache__")
    for folder in ["shared", "api", "worker", "cli"]:
        shutil.copytree(ROOT / folder, source / folder, ignore=generated)
    (source / "web").mkdir()
    (tmp_path / "bin").mkdir()
    files = ["pyproject.toml", "hatch_build.py", "README.md", ".gitignore", "web/package-lock.json"]
    for name in files:
        shutil.copy(ROOT / name, source / name)
    return source


def install(checkout, name, script):
    program = checkout.parent / "bin" / name
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)


def wheel_files(checkout):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel"],
        cwd=checkout,
        env={**os.environ, "PATH": str(checkout.parent / "bin")},
        check=True,
    )
    with zipfile.ZipFile(next(checkout.glob("dist/*.whl"))) as wheel:
        return set(wheel.namelist())


@pytest.mark.parametrize("node", [None, "echo v18.20.0", "exit 127"])
def test_the_wheel_builds_without_a_usable_node(checkout, node):
    if node:
        install(checkout, "node", node)
        install(checkout, "npm", "exit 1")
    files = wheel_files(checkout)
    assert "turnstream_api/http/page.py" in files
    assert not any("static" in name for name in files)


def test_the_wheel_takes_the_page_that_npm_builds(checkout):
    static = "../api/turnstream_api/static"
    install(checkout, "node", "echo v24.0.0")
    build = f"{shutil.which('mkdir')} {static} && echo page > {static}/index.html"
    install(checkout, "npm", f'if [ "$*" = "run build" ]; then {build}; fi')
    assert "turnstream_api/static/index.html" in wheel_files(checkout)


def test_a_page_that_does_not_compile_fails_the_build(checkout):
    install(checkout, "node", "echo v24.0.0")
    install(checkout, "npm", "exit 1")
    with pytest.raises(subprocess.CalledProcessError):
        wheel_files(checkout)


@pytest.mark.parametrize(("age_s", "installs"), [(60, True), (-60, False)])
def test_an_editable_install_renews_packages_older_than_the_lock_file(checkout, age_s, installs):
    install(checkout, "node", "echo v24.0.0")
    install(checkout, "npm", 'echo "$1" >> ../commands')
    installed = checkout / "web/node_modules/.package-lock.json"
    installed.parent.mkdir()
    installed.touch()
    then = (checkout / "web/package-lock.json").stat().st_mtime - age_s
    os.utime(installed, (then, then))

    hook = "from hatch_build import PageHook; PageHook('.', {}, None, None, '', 'wheel')"
    subprocess.run(
        [sys.executable, "-c", hook + ".initialize('editable', {'artifacts': []})"],
        cwd=checkout,
        env={**os.environ, "PATH": str(checkout.parent / "bin")},
        check=True,
    )

    assert (checkout / "commands").read_text().split() == ["ci"] * installs + ["run"]
