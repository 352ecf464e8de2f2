"""Storage for torch.distributed.checkpoint, in the format of PyTorch's own FileSystemWriter."""

from weft.torch.dcp._reader import WeftReader
from weft.torch.dcp._writer import WeftWriter

__all__ = ["WeftReader", "WeftWriter"]
