"""An S3-compatible server on a free port, with one bucket."""

import os
from pathlib import Path

from obstore.store import S3Store

from tests.harness.processes import Process, free_port
from tests.harness.services import need

BUCKET, KEY, SECRET = "chat", "test-key", "test-secret"


class Minio(Process):
    def __init__(self, folder):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        folder = Path(folder) / f"minio-{self.port}"
        (folder / "data" / BUCKET).mkdir(parents=True)
        env = {"PATH": os.environ["PATH"], "HOME": str(folder)}
        env |= {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
        env |= dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off")
        command = [need("minio"), "server", folder / "data"]
        super().__init__([*command, "--address", f"127.0.0.1:{self.port}"], folder / "log", env=env)

    def is_ready(self):
        return self.printed("API: ")

    def settings(self, prefix):
        return {
            "bucket_url": f"s3://{BUCKET}/{prefix}",
            "bucket_endpoint": self.url,
            "bucket_access_key": KEY,
            "bucket_secret_key": SECRET,
        }

    async def sizes(self, prefix):
        """Of the objects under a prefix, in the order of their keys."""
        store = S3Store(
            BUCKET,
            endpoint=self.url,
            access_key_id=KEY,
            secret_access_key=SECRET,
            client_options={"allow_http": True},
        )
        return [item["size"] for item in await store.list(prefix).collect_async()]
