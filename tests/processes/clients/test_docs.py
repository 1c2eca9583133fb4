import asyncio
import re
import subprocess
import sys
from pathlib import Path

import pytest

from turnstream_api.auth.identity import NoLogin

HERE = Path(__file__).parent
SNIPPETS = re.findall(
    r"```(\w+)\n(.*?)```", (HERE.parents[2] / "docs/clients.md").read_text(), re.S
)


@pytest.mark.parametrize("number", range(len(SNIPPETS)))
async def test_each_snippet_prints_the_reply(number, local, node):
    pytest.importorskip("openai")
    language, code = SNIPPETS[number]
    await local.worker()
    await local.api(login=NoLogin)
    command = {"python": [sys.executable, "-c"], "js": [node, "--input-type=module", "-e"]}
    code = code.replace("http://127.0.0.1:8000", local.url)

    done = await asyncio.to_thread(
        subprocess.run, [*command[language], code], cwd=HERE, capture_output=True, timeout=90
    )

    assert (done.returncode, done.stdout.strip()) == (0, b"Hello there"), done.stderr
