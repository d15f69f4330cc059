"""The backends that execute a mixer's requests: in process, or on a server."""
