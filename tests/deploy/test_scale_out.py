"""Scale-out as with a headless service: replicas on loopback addresses, behind a DNS stub."""

import socketserver
import threading
import time
from contextlib import contextmanager

import dns.message
import dns.rdatatype
import dns.rrset
import numpy as np

from pointmix import PatchMix
from pointmix.backends.connection import Connection
from pointmix.backends.remote import RemoteBackend
from pointmix_cli.launch import launch_server
from pointmix_proto.batch import Clouds, MixRequest, MixSettings


@contextmanager
def run_dns_server(hosts):
    """Yield the address of a DNS server that resolves any name to the current items of `hosts`."""

    class DnsHandler(socketserver.BaseRequestHandler):
        def handle(self):
            data, socket = self.request
            query = dns.message.from_wire(data)
            response = dns.message.make_response(query)
            (question,) = query.question
            if question.rdtype == dns.rdatatype.A:
                response.answer.append(dns.rrset.from_text_list(question.name, 0, "IN", "A", hosts))
            socket.sendto(response.to_wire(), self.client_address)

    with socketserver.UDPServer(("127.0.0.1", 0), DnsHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def test_connected_client_sends_requests_to_new_replica():
    request = MixRequest(
        clouds=Clouds.from_arrays(np.random.default_rng(0).random((200, 3)), np.array([100, 100])),
        labels=np.arange(2),
        settings=MixSettings(recipe=(PatchMix(prob=1),), num_classes=2),
        key=0,
    )
    hosts = ["127.0.0.1"]
    reconnect_flags = "--connection-seconds", "1"
    with run_dns_server(hosts) as dns_address, launch_server(*reconnect_flags) as first_replica:
        port = first_replica.address.rpartition(":")[2]
        client = RemoteBackend(Connection(f"dns://{dns_address}/pointmix.test.:{port}"))
        expected = client.mix(request).points
        assert client.mix(request).usage.cache_misses == 0
        with launch_server(*reconnect_flags, "--listen", f"127.0.0.2:{port}"):
            hosts.append("127.0.0.2")
            # Only the new replica has a cold cache, so a cache miss shows that it was called.
            for _ in range(1200):
                response = client.mix(request)
                assert response.points.tobytes() == expected.tobytes()
                if response.usage.cache_misses:
                    break
                time.sleep(0.05)
            assert response.usage.cache_misses == 2
            assert first_replica.process.poll() is None
        client.close()
