"""The class of each network, by role."""

from .base import Network
from .divider import Divider
from .teacher import Teacher

NETWORK_CLASSES: dict[str, type[Network]] = {
    network_class.spec.role: network_class for network_class in (Teacher, Divider)
}
