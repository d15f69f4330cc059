"""Readers of mesh formats. A file without faces is a point cloud with its vertex attributes."""

from ..contents import Reader
from .glb import read_glb
from .obj import read_obj
from .off import read_off
from .ply import read_ply
from .stl import read_stl
from .surfaces import sample_surface

__all__ = ["READERS", "sample_surface"]

READERS: dict[str, Reader] = {
    ".off": lambda path, _: read_off(path),
    ".ply": lambda path, _: read_ply(path),
    ".obj": lambda path, _: read_obj(path),
    ".stl": lambda path, _: read_stl(path),
    ".glb": lambda path, _: read_glb(path),
}
