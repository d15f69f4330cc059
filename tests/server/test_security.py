"""TLS, client certificates and the token, in the server and in the client."""

import pickle
import ssl
from http.client import HTTPConnection, HTTPSConnection

import grpc
import pytest
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from pointmix import InvalidInput, Unavailable
from pointmix.backends import remote
from pointmix.backends.connection import Connection, Tls
from pointmix_proto.errors import Unauthenticated
from pointmix_server.security import SecurityConfig
from tests.server.harness import (
    TOKEN,
    EmbeddedServer,
    RawClient,
    encode_request,
    launch_logged_server,
    make_clouds,
    make_mixer,
    parse_metrics,
    write_credentials,
)
from tests.support import assert_same_bytes, run_cli

BATCH = make_clouds(0), [0, 1, 2, 3]


@pytest.fixture(scope="module")
def credentials(tmp_path_factory):
    return write_credentials(tmp_path_factory.mktemp("secrets"), "127.0.0.1")


@pytest.fixture(scope="module")
def secure_server(credentials):
    flags = [
        "--tls-cert",
        credentials.cert,
        "--tls-key",
        credentials.key,
        "--token-file",
        credentials.token,
    ]
    with launch_logged_server(*flags, "--metrics-port", 0, "--health-port", 0) as server:
        yield server
        assert TOKEN not in server.read_log()


@pytest.fixture(autouse=True)
def no_connection_retries(monkeypatch):
    monkeypatch.setattr(remote, "FIRST_CONTACT_TIMEOUT_SECONDS", 0)


def test_token_comes_from_argument_or_environment(secure_server, credentials, monkeypatch):
    expected = make_mixer()(*BATCH, key=1)
    mixer = make_mixer(secure_server.address, tls=Tls(credentials.ca), token=TOKEN)
    assert_same_bytes(pickle.loads(pickle.dumps(mixer))(*BATCH, key=1), expected)
    monkeypatch.setenv("POINTMIX_TOKEN", f"{TOKEN}\n")
    assert_same_bytes(
        make_mixer(secure_server.address, tls=Tls(credentials.ca))(*BATCH, key=1), expected
    )


@pytest.mark.parametrize("token", [None, TOKEN[:-1], TOKEN + "x"])
def test_only_health_responds_without_valid_token(secure_server, credentials, token):
    with pytest.raises(
        Unauthenticated, match=f"{secure_server.address}: the token is missing or wrong"
    ):
        make_mixer(secure_server.address, tls=Tls(credentials.ca), token=token)(*BATCH)
    metadata = [("authorization", f"Bearer {token}")]
    with RawClient(secure_server.address, tls=Tls(credentials.ca)) as client:
        for method in ("Mix", "MixStream", "Analyze", "Describe"):
            call = client.start_call(encode_request(make_clouds(0)), method, metadata=metadata)
            assert call.code() == grpc.StatusCode.UNAUTHENTICATED
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            ProtoReflectionDescriptorDatabase(client.channel).get_services()
        assert client.check_health() == "SERVING"


def test_client_without_tls_or_with_wrong_ca_cannot_connect(secure_server, credentials):
    with pytest.raises(Unavailable, match="without TLS"):
        make_mixer(secure_server.address, token=TOKEN)(*BATCH)
    with pytest.raises(Unavailable, match="with TLS"):
        make_mixer(secure_server.address, tls=Tls(credentials.untrusted), token=TOKEN)(*BATCH)


def test_health_port_serves_only_health_without_tls(secure_server):
    with RawClient(secure_server.find_log_entries("serving health")[0]["address"]) as client:
        assert client.check_health() == "SERVING"
        assert client.start_call(b"", "Describe").code() == grpc.StatusCode.UNIMPLEMENTED


def test_metrics_require_tls_and_token(secure_server, credentials):
    address = secure_server.find_log_entries("serving metrics")[0]["address"]
    assert address.startswith("127.0.0.1:")

    def scrape_metrics(connection, token):
        connection.request("GET", "/metrics", headers={"Authorization": f"Bearer {token}"})
        with connection.getresponse() as response:
            return response.status, response.read().decode()

    ssl_context = ssl.create_default_context(cafile=credentials.ca)
    assert scrape_metrics(HTTPSConnection(address, context=ssl_context), "wröng")[0] == 401
    metrics = parse_metrics(scrape_metrics(HTTPSConnection(address, context=ssl_context), TOKEN)[1])
    assert "pointmix_cache_bytes" in metrics
    with pytest.raises(ConnectionError):
        scrape_metrics(HTTPConnection(address), TOKEN)


def test_mutual_tls_accepts_only_certificates_signed_by_client_ca(credentials):
    with EmbeddedServer(
        security=SecurityConfig(credentials.cert, credentials.key, client_ca=credentials.ca)
    ) as server:
        with make_mixer(
            server.address, tls=Tls(credentials.ca, credentials.client, credentials.client)
        ) as trusted_mixer:
            assert trusted_mixer(*BATCH).mixed.all()
        for tls in (
            Tls(credentials.ca),
            Tls(credentials.ca, credentials.untrusted, credentials.untrusted),
        ):
            with make_mixer(server.address, tls=tls) as untrusted_mixer, pytest.raises(Unavailable):
                untrusted_mixer(*BATCH)


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]", "192.0.2.1", "localhost.example"])
def test_non_loopback_host_requires_tls_and_authentication(credentials, host):
    tls = {"cert": credentials.cert, "key": credentials.key}
    for insufficient_settings in ({}, tls, {"token": TOKEN}):
        with pytest.raises(InvalidInput, match="beyond loopback"):
            SecurityConfig(**insufficient_settings).check_host(host)
    for sufficient_settings in (
        tls | {"token": TOKEN},
        tls | {"client_ca": credentials.ca},
        {"insecure": True},
    ):
        SecurityConfig(**sufficient_settings).check_host(host)


def test_invalid_credentials_raise_without_leaking_secrets(credentials, tmp_path):
    for message, settings in {
        "both --tls-cert and --tls-key": {"cert": credentials.cert},
        "needs both": {"client_ca": credentials.ca},
        "unencrypted key": {"cert": credentials.cert, "key": credentials.untrusted},
        "PEM certificates": {
            "cert": credentials.cert,
            "key": credentials.key,
            "client_ca": credentials.token,
        },
        "printable": {"token": f"{TOKEN} x"},
    }.items():
        with pytest.raises(InvalidInput, match=message) as error_info:
            SecurityConfig(**settings)
        assert TOKEN not in str(error_info.value)
    with pytest.raises(InvalidInput, match=r"Tls\.key must be the path") as error_info:
        Tls(credentials.ca, credentials.cert, credentials.key.read_text())
    assert "PRIVATE" not in str(error_info.value)
    assert TOKEN not in repr((SecurityConfig(token=TOKEN), Connection("localhost:1", token=TOKEN)))
    (tmp_path / "empty").write_text("\n")
    result = run_cli("serve", "--token-file", tmp_path / "empty", expect_success=False)
    assert "the token must be" in result.stderr


def test_client_sends_unencrypted_token_only_to_loopback():
    """Constructing a `Connection` opens no socket, so no address here is contacted."""
    for loopback_address in (
        "localhost:1",
        "127.0.0.2:1,[::1]:1",
        "dns:///localhost:1",
        "unix:socket",
    ):
        assert Connection(loopback_address, token=TOKEN).metadata
    for remote_address in (
        "gpu.example:1",
        "localhost:1,192.0.2.1:1",
        "dns://127.0.0.1/gpu.example:1",
    ):
        with pytest.raises(InvalidInput, match="unencrypted"):
            Connection(remote_address, token=TOKEN)
        assert Connection(remote_address, token=TOKEN, tls=Tls()).metadata
        assert not Connection(remote_address, token="").metadata
