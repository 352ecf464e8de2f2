"""The cluster, its object store and its mounts, which all go when the run does."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import s3
from harness.cluster import Cluster
from harness.mounts import filesystem_type
from harness.watchdog import Watchdog
from soak.jobs import Site

FLAGS = ("--provider", "tcp", "--copies", 2, "--etcd", "--servers", 4, "--shards", 2)
CACHE_SIZE = "512M"

# Caches this small are full within minutes, so that what grows after that is a leak.
SETTINGS = {"meta.memory": "16 MiB", "storage.index_memory": "8 MiB", "storage.buffers": "16 MiB",
            "client.buffers": "16 MiB", "client.metadata_cache": "4 MiB"}

# MinIO would keep deleted objects for minutes, and the parts of a killed upload for a day.
MINIO_SETTINGS = {"MINIO_API_DELETE_CLEANUP_INTERVAL": "1s",
                  "MINIO_API_STALE_UPLOADS_EXPIRY": "3m",
                  "MINIO_API_STALE_UPLOADS_CLEANUP_INTERVAL": "10s"}


@dataclasses.dataclass(frozen=True)
class Lab:
    directory: Path
    cluster: Cluster
    site: Site
    watchdog: Watchdog

    def disk_users(self) -> dict[str, list[Path]]:
        """The directories of each thing that takes space."""
        kinds = ("storage", "meta", "etcd", "logs")
        return {**{kind: list(self.cluster.directory.glob(f"{kind}*")) for kind in kinds},
                "cache": [self.directory / "cache"], "minio": [self.directory / "minio"]}


@contextlib.contextmanager
def started(parent: Path, logs: Path) -> Iterator[Lab]:
    """The services log in `logs`, which outlives the lab."""
    if (kind := filesystem_type(parent)) != "ext4":
        raise OSError(f"{parent} is on {kind}, and the model of the metadata churn needs ext4; "
                      "choose another directory with --work")
    with contextlib.ExitStack() as cleanup:
        directory = Path(tempfile.mkdtemp(prefix="weft-soak-", dir=parent))
        watchdog = Watchdog(directory)  # It cleans up even if this process is killed.
        cleanup.callback(watchdog.close)
        directory.chmod(0o755)  # The model acts as other users too.
        minio = cleanup.enter_context(s3.Minio(directory / "minio", watchdog.watch, MINIO_SETTINGS))
        cleanup.enter_context(s3.applied(s3.environment(minio.endpoint)))

        cluster = Cluster(directory / "cluster", watchdog.watch)
        cleanup.callback(cluster.destroy)
        cluster.directory.mkdir()
        (cluster.directory / "logs").symlink_to(logs)
        cluster.up(*FLAGS)
        cluster.down()
        cluster.configure(SETTINGS)
        cluster.up()
        cluster.mount(cluster.b, "--cache", directory / "cache", "--cache-size", CACHE_SIZE)
        yield Lab(directory, cluster,
                  Site(cluster.config, cluster.a, cluster.b, minio.bucket(), directory), watchdog)
