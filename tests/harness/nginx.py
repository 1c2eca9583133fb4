"""nginx on a free port, with everything it writes kept in one folder."""

import os
from pathlib import Path

from tests.harness.processes import Process, free_port, listens
from tests.harness.services import need

SHIPPED = Path(__file__).parents[2] / "deploy" / "nginx.conf"
MAIN = """
{main}
daemon off;
pid nginx.pid;
worker_rlimit_nofile 16384;
events {{ worker_connections 8192; }}
http {{
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    {http}
}}
"""


class Nginx(Process):
    """`http` is the body of the `http` block. `LISTEN` in it stands for this server's address."""

    def __init__(self, folder, http, main=""):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        folder = Path(folder) / f"nginx-{self.port}"
        folder.mkdir()
        if os.geteuid() == 0:  # its workers would become a user who may not enter the folder
            main += "user root;"
        config = folder / "nginx.conf"
        http = http.replace("LISTEN", f"127.0.0.1:{self.port}")
        config.write_text(MAIN.format(main=main, http=http))
        super().__init__(
            [need("nginx"), "-p", folder, "-c", config, "-e", "stderr"], folder / "log"
        )

    @classmethod
    def shipped(cls, folder, first_port, second_port):
        """deploy/nginx.conf in front of two replicas, with only its addresses changed."""
        http = SHIPPED.read_text()
        for old, new in {
            "listen 8080": "listen LISTEN",
            "api-1:8000": f"127.0.0.1:{first_port}",
            "api-2:8000": f"127.0.0.1:{second_port}",
        }.items():
            assert old in http, f"{SHIPPED.name} no longer has {old}"
            http = http.replace(old, new)
        return cls(folder, http)

    def is_ready(self):
        return listens(self.port)
