"""Moves bytes between Weft's storage servers and the caller's own host or GPU memory."""

from weft import checkpoint
from weft._batch import Range
from weft._file import Cluster, File, connect, open
from weft._library import counters, version
from weft._prefetch import prefetch

__all__ = ["Cluster", "File", "Range", "checkpoint", "connect", "counters", "open", "prefetch",
           "version"]
