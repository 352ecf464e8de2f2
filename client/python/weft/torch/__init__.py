"""safetensors files and a checkpoint saver. weft.torch.dcp has distributed checkpoints."""

from weft.torch._safetensors import load_file, load_slice, save_file
from weft.torch._saver import Saver

__all__ = ["Saver", "load_file", "load_slice", "save_file"]
