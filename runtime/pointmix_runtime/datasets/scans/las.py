"""The reader of LAS and LAZ files."""

from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..contents import XYZ_CHANNELS, FileContents, check_declared_count
from ..point_fields import build_cloud
from ..records import check_available_bytes

# These are channels even if they are 0 for all points, and they precede the other dimensions.
_PRIMARY_DIMENSIONS = ("intensity", "classification", "red", "green", "blue", "nir")
_VLR_COUNT_OFFSET = 100
_VLR_HEADER_BYTES = 54
_BYTES_PER_READ = 64 << 20  # bounds the allocation if the point count of a LAZ file is wrong


def read_las(path: Path) -> FileContents:
    """Read the scaled coordinates and all dimensions that the file uses."""
    points = _read_points(path)
    point_format = points.point_format
    standard_names = [
        name for name in point_format.standard_dimension_names if name not in ("X", "Y", "Z")
    ]
    names = [
        *XYZ_CHANNELS,
        *(name for name in _PRIMARY_DIMENSIONS if name in standard_names),
        # Every record has these dimensions, and writers set them to 0 if they have no values.
        *(
            name
            for name in standard_names
            if name not in _PRIMARY_DIMENSIONS and np.asarray(points[name]).any()
        ),
        *point_format.extra_dimension_names,
    ]
    return build_cloud((name, np.asarray(points[name])) for name in names)


def _read_points(path: Path) -> Any:
    """Return all points as a `laspy.ScaleAwarePointRecord`."""
    import laspy  # type: ignore[import-untyped]

    size_bytes = path.stat().st_size
    with path.open("rb") as file:
        if file.read(4) != b"LASF":
            raise ValueError("the file does not start with `LASF`: it is truncated or is not LAS")
        vlr_count = _read_integer(file, _VLR_COUNT_OFFSET, 4)
        check_available_bytes(f"{vlr_count:,} VLRs", vlr_count * _VLR_HEADER_BYTES, size_bytes)
        data_offset = _read_integer(file, _VLR_COUNT_OFFSET - 4, 4)
        check_available_bytes("a header and VLRs", data_offset, size_bytes)
        file.seek(0)
        try:
            reader = laspy.open(file, closefd=False, read_evlrs=False)
        except Exception as error:  # laspy raises many types
            raise ValueError("the LAS header is truncated or corrupt") from error
        header = reader.header
        if not header.point_count:
            raise ValueError("the header declares no points")
        description = f"{header.point_count:,} points"
        if header.are_points_compressed:
            _check_chunk_table(file, data_offset, size_bytes)
        else:
            data_bytes = header.point_count * header.point_format.size
            check_available_bytes(description, data_bytes, size_bytes - data_offset)
        points_per_read = _BYTES_PER_READ // header.point_format.size
        try:
            if header.are_points_compressed:
                reader.laz_backend = _select_laz_backend(file, header, points_per_read, size_bytes)
            file.seek(data_offset)
            chunks = reader.chunk_iterator(points_per_read)
            record_bytes = np.concatenate([chunk.array.view(np.uint8) for chunk in chunks])
        except (laspy.LaspyException, RuntimeError, ValueError, LookupError) as error:
            raise ValueError(
                f"the file declares {description}, which cannot be decompressed: it is truncated "
                "or corrupt"
            ) from error
    records = record_bytes.view(header.point_format.dtype())
    check_declared_count("points", header.point_count, len(records))
    return laspy.ScaleAwarePointRecord(records, header.point_format, header.scales, header.offsets)


def _check_chunk_table(file: BinaryIO, data_offset: int, size_bytes: int) -> None:
    """Check the chunk count of a LAZ file: lazrs aborts the process if it cannot allocate it."""
    table_offset = _read_integer(file, data_offset, 8)
    if table_offset == (1 << 64) - 1:  # a writer that cannot seek puts the offset at the end
        table_offset = _read_integer(file, size_bytes - 8, 8)
    if table_offset < size_bytes:
        chunk_count = _read_integer(file, table_offset + 4, 4)
        check_available_bytes(f"{chunk_count:,} compressed chunks", chunk_count, size_bytes)


def _select_laz_backend(file: BinaryIO, header: Any, max_chunk_points: int, size_bytes: int) -> Any:
    """Return the parallel backend, which allocates whole chunks, only if their sizes are valid."""
    import laspy
    import lazrs  # type: ignore[import-untyped]

    vlr = lazrs.LazVlr(header.vlrs.get("LasZipVlr")[0].record_data)
    if vlr.item_size() != header.point_format.size:
        raise ValueError(f"the LASzip VLR declares records of {vlr.item_size()} bytes")
    file.seek(header.offset_to_point_data)
    chunks = lazrs.read_chunk_table(file, vlr)
    if (
        all(point_count <= max_chunk_points for point_count, _ in chunks)
        and sum(point_count for point_count, _ in chunks) >= header.point_count
        and sum(chunk_bytes for _, chunk_bytes in chunks) <= size_bytes
    ):
        return laspy.LazBackend.LazrsParallel
    return laspy.LazBackend.Lazrs


def _read_integer(file: BinaryIO, offset: int, size_bytes: int) -> int:
    file.seek(offset)
    return int.from_bytes(file.read(size_bytes), "little")
