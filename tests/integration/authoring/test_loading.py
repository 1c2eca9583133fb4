import sys

import pytest

from turnstream.errors import SetupError
from turnstream.settings import Settings
from turnstream_worker.loading import load_agents

HEAD = "from turnstream import ModelAgent, agent\n"
ZED = HEAD + "@agent\nasync def zed(turn):\n    yield 'z'\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Writes the files, loads the source, and returns the agents' names."""

    def load(source, files, **settings):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        return list(load_agents(Settings(agents=source, **settings)))

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = set(sys.modules)
    yield load
    for name in set(sys.modules) - before:
        if str(tmp_path) in repr(sys.modules[name]):
            del sys.modules[name]


def test_the_users_first_agent_is_the_default(load):
    text = ZED + "abe = ModelAgent('abe')\nsame = abe\n_private = ModelAgent('private')"

    assert load("mine.py", {"mine.py": text}, model="m") == ["zed", "abe", "echo"]


def test_the_bare_model_is_served_without_a_file_or_by_a_file_that_asks(load):
    files = {"mine.py": ZED + "model = ModelAgent('model')"}

    assert load(None, {}, model="m") == ["model", "echo"]
    assert load("mine.py", files, model="m") == ["zed", "model", "echo"]


def test_dunder_all_chooses_and_orders_the_agents(load):
    text = ZED + "abe, bo = ModelAgent('abe'), ModelAgent('bo')\n__all__ = ['bo', 'zed']"

    assert load("mine.py", {"mine.py": text}) == ["bo", "zed", "echo"]


@pytest.mark.parametrize(
    "source", ["app/mine.py", "./app/mine", "app.mine", "~/app/mine.py", "app", "app/"]
)
def test_a_file_in_a_package_loads_however_it_is_named(load, source):
    files = {
        "app/__init__.py": "from .mine import zed",
        "app/mine.py": "from . import near\nimport app.near\n" + ZED,
        "app/near.py": "",
    }

    assert load(source, files) == ["zed", "echo"]


def test_a_file_imports_its_neighbours(load):
    files = {"some dir/my-agents.py": "import near\n" + ZED, "some dir/near.py": ""}

    assert load("some dir/my-agents.py", files) == ["zed", "echo"]


@pytest.mark.parametrize(
    ("source", "text", "message"),
    [
        ("other.py", "", r"There is no Python file or package at /.*/other\.py"),
        ("other", "", "There is no file or module other in /"),
        ("mine:zed", "", "name the file or module alone"),
        ("mine.py", "x = 1\ndef f(:", r"mine\.py:2: SyntaxError: "),
        ("mine.py", "\n\nimport absent", r"mine\.py:3: ModuleNotFoundError: .*'absent'"),
        ("mine.py", "import json\njson.loads('')", r"mine\.py:2: JSONDecodeError"),
        ("mine.py", "raise SystemExit('a\\nb')", r"mine\.py:1: SystemExit: a b"),
        ("mine.py", HEAD + "@agent\ndef f(turn): yield", r"mine\.py:2: TypeError: f must be"),
        ("mine.py", "x = 1", r"mine\.py defines no agent\. Put @agent above an"),
        ("mine.py", "async def talk(turn): yield", r"Put @agent above talk\."),
        ("mine.py", ZED + "b = ModelAgent('zed')", "zed and b are both named 'zed'"),
    ],
)
def test_a_wrong_file_is_one_line_that_names_the_cause(load, source, text, message):
    with pytest.raises(SetupError, match=message) as raised:
        load(source, {"mine.py": text})

    assert "\n" not in str(raised.value)


@pytest.mark.parametrize("name", ["json", "turnstream", "redis", "this"])
def test_a_file_may_not_hide_a_module_that_the_worker_may_need(load, name):
    with pytest.raises(SetupError, match=f"hides the module {name} "):
        load(f"{name}.py", {f"{name}.py": ZED})


def test_a_file_that_hides_the_package_it_imports_is_told_so(load, tmp_path):
    sys.path.append(str(tmp_path / "site"))
    files = {"site/framework.py": "thing = 1", "framework.py": "from framework import thing"}

    with pytest.raises(SetupError, match=r"framework\.py:1: ImportError.*hides the module"):
        load("framework.py", files)


def test_an_undecorated_generator_beside_an_agent_gets_a_warning(load, caplog):
    assert load("mine.py", {"mine.py": ZED + "async def talk(turn): yield"}) == ["zed", "echo"]
    assert "talk is not served" in caplog.text


def test_a_frameworks_own_agent_is_pointed_to_its_adapter(load):
    pytest.importorskip("pydantic_ai")

    with pytest.raises(SetupError, match=r"Wrap bot in turnstream\.adapters\.pydantic_ai\."):
        load("mine.py", {"mine.py": "import pydantic_ai\nbot = pydantic_ai.Agent()"})
