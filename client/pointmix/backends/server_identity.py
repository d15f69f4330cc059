"""The version and bundle of a mixer's first server, which all later servers must match."""

from typing import Any

from pointmix_proto.shared_memory import SharedMemory, is_starting_process


class ServerIdentity:
    """A write-once string in memory that is shared with child processes.

    The identity that one DataLoader worker records thus also applies to the next epoch's workers.
    The buffer holds one length byte, followed by the UTF-8 text.
    """

    def __init__(self, identity: str = "") -> None:
        self._shared_memory = SharedMemory(256)
        self.set(identity)

    def get(self) -> str:
        """Return the identity, or "" if no server has responded yet."""
        buffer = self._shared_memory.buffer
        return buffer[1 : 1 + buffer[0]].decode()

    def set(self, identity: str) -> None:
        """Store `identity`, unless one is already stored."""
        buffer = self._shared_memory.buffer
        if not buffer[0]:
            encoded = identity.encode()
            buffer[1 : 1 + len(encoded)] = encoded
            buffer[0] = len(encoded)  # written last, so that no reader sees a partial string

    def __reduce__(self) -> tuple[Any, ...]:
        """Share the memory with a starting child process. Any other pickle copies the string."""
        if is_starting_process():
            return type(self), (), vars(self)
        return type(self), (self.get(),)
