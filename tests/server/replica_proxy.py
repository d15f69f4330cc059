"""A loopback TCP proxy that makes a running server look like a replica that can freeze."""

import math
import selectors
import socket
import threading
from contextlib import ExitStack, suppress


class ReplicaProxy:
    """Forwards connections to a server until it has received `max_bytes` from its clients.

    After that it drops all data and closes nothing, as a frozen or unreachable host does.
    """

    def __init__(self, server_address, *, host="127.0.0.1", port=0, max_bytes=math.inf):
        server_host, _, server_port = server_address.rpartition(":")
        self._server_address = server_host, int(server_port)
        self._listener = socket.create_server((host, port))
        self.port = self._listener.getsockname()[1]
        self.address = f"{host}:{self.port}"
        self.max_bytes = max_bytes
        self.received_bytes = self.dropped_bytes = 0  # from clients
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._forward_connections)

    def freeze(self):
        self.max_bytes = 0

    def _forward_connections(self):
        with self._listener, selectors.DefaultSelector() as selector, ExitStack() as stack:
            selector.register(self._listener, selectors.EVENT_READ)
            while not self._stop_event.is_set():
                for key, _ in selector.select(0.01):
                    if key.fileobj is self._listener:
                        client = stack.enter_context(self._listener.accept()[0])
                        server = stack.enter_context(socket.create_connection(self._server_address))
                        for source, destination in ((client, server), (server, client)):
                            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                            route = destination, source is client
                            selector.register(source, selectors.EVENT_READ, route)
                    elif not self._forward_data(key.fileobj, *key.data):
                        selector.unregister(key.fileobj)

    def _forward_data(self, source, destination, is_from_client):
        """Forward or drop the available data, and return whether `source` is still open."""
        with suppress(OSError):
            data = source.recv(1 << 20)
            if is_from_client:
                self.received_bytes += len(data)
            if self.received_bytes < self.max_bytes:
                destination.sendall(data)
            elif is_from_client:
                self.dropped_bytes += len(data)
            return bool(data)
        return False

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop_event.set()
        self._thread.join()
