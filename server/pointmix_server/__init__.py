"""The gRPC server.

A request passes through `service` (authentication and status codes), `admission` (capacity),
`dispatch` (a thread and a compute slot) and `jobs` (decode, run, encode). `stream` feeds the
requests of a `MixStream` call through the same stages. `transfers` watches each call while it
waits for its client, and `stalled_calls` decides which of the stalled ones to evict.
`hang_monitor` detects a thread that never returns, and `watchdog` a worker whose event loop stops.
"""
