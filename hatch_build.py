"""Compiles the chat page in `web/` into the wheel. Without Node, the wheel has the API alone."""

import shutil
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

STATIC = "api/turnstream_api/static"
OLDEST_NODE = (20, 19)


class PageHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # Git ignores the compiled page, and so would hatchling. This also takes in a page that
        # was compiled beforehand, as in an image's earlier stage.
        build_data["artifacts"].append(f"/{STATIC}")

        web = Path(self.root, "web")
        npm = shutil.which("npm")
        if npm is None or _node_version() < OLDEST_NODE or not (web / "package-lock.json").exists():
            self.app.display_warning(
                "Not compiling the chat page: that needs web/, npm and Node.js 20.19 or newer."
            )
            return
        # Someone who works on the page keeps the packages they have installed.
        if version != "editable" or not _has_current_packages(web):
            subprocess.run([npm, "ci", "--include=dev", "--ignore-scripts"], cwd=web, check=True)
        subprocess.run([npm, "run", "build"], cwd=web, check=True)


def _has_current_packages(web: Path) -> bool:
    """False after a pull that changed the lock file. npm writes its own copy at each install."""
    installed, wanted = web / "node_modules/.package-lock.json", web / "package-lock.json"
    return installed.exists() and installed.stat().st_mtime >= wanted.stat().st_mtime


def _node_version() -> tuple[int, ...]:
    node = shutil.which("node")
    if node is None:
        return ()
    # A version manager's shim can be on the path with no Node behind it.
    asked = subprocess.run([node, "--version"], capture_output=True, text=True, check=False)
    if asked.returncode != 0:
        return ()
    return tuple(int(number) for number in asked.stdout.removeprefix("v").split(".")[:2])
