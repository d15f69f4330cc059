"""Readers of scanner formats: PCD, LAS, LAZ, E57 and raw float32 files."""

from ..contents import Reader
from .e57 import read_e57
from .las import read_las
from .pcd import read_pcd
from .raw import read_raw_floats

READERS: dict[str, Reader] = {
    ".pcd": lambda path, _: read_pcd(path),
    ".las": lambda path, _: read_las(path),
    ".laz": lambda path, _: read_las(path),
    ".e57": lambda path, _: read_e57(path),
    ".bin": read_raw_floats,
}
