"""The position about which PolarMix and LaserMix measure a scan's angles."""

import numpy as np

from pointmix_proto.arrays import Array
from pointmix_proto.batch import Clouds

from ..analysis.core_points import measure_core_frame

# The origin is no sensor if it is farther from a scan's centroid than both of these distances.
_MAX_SENSOR_DISTANCE_METERS = 300
_MAX_SENSOR_DISTANCE_RADII = 10


def locate_sensors(clouds: Clouds) -> Array:
    """Return (B, 3) positions: the origin, or the centroid of a scan at map coordinates."""
    sensors = np.zeros((len(clouds), 3))
    # Only a scan with a distant point is measured. One of these two points may be an outlier.
    end_points = clouds.points[[clouds.offsets[:-1], clouds.offsets[1:] - 1], :3]
    distances = np.linalg.norm(end_points.astype(np.float64), axis=2).max(0)
    for m in np.flatnonzero(distances > _MAX_SENSOR_DISTANCE_METERS):
        scan = clouds.points[clouds.offsets[m] : clouds.offsets[m + 1]]
        frame = measure_core_frame(scan)
        max_distance = max(_MAX_SENSOR_DISTANCE_METERS, _MAX_SENSOR_DISTANCE_RADII * frame[3])
        if np.linalg.norm(frame[:3]) > max_distance:
            sensors[m] = frame[:3]
    return sensors
