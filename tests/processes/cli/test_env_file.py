import subprocess

import pytest

from tests.harness.cluster import TURNSTREAM, environment


@pytest.mark.parametrize(
    ("encoding", "printed"),
    [("utf-8-sig", "TURNSTREAM_KEEPALIVE_S='$soon'"), ("utf-16", ".env is not UTF-8")],
)
def test_an_env_file_is_read_below_the_environment(tmp_path, encoding, printed):
    lines = [
        "export TURNSTREAM_KEEPALIVE_S = '$soon' # Zoë",
        "",
        "TURNSTREAM_LOG_RETENTION_S=never",
    ]
    (tmp_path / ".env").write_text("\r\n".join(lines), encoding)

    env = environment(log_retention_s=5)
    result = subprocess.run(
        [*TURNSTREAM, "api"], cwd=tmp_path, env=env, capture_output=True, text=True
    )

    [line] = result.stderr.splitlines()
    assert (result.returncode, printed in line) == (1, True), line
