"""Transport security and authentication: TLS, client certificates and the bearer token."""

import hmac
import ssl
from dataclasses import dataclass, field
from pathlib import Path

import grpc

from pointmix_proto.errors import InvalidInput, Unauthenticated
from pointmix_proto.wire.metadata import TOKEN_VARIABLE, is_loopback, validate_token


@dataclass(frozen=True)
class SecurityConfig:
    """The values of `--tls-cert`, `--tls-key`, `--tls-client-ca`, the token and `--insecure`.

    It keeps the content of the files, so a worker that unpickles it does not read them again.
    """

    cert: Path | None = None
    key: Path | None = None
    client_ca: Path | None = None
    token: str | None = field(default=None, repr=False)
    insecure: bool = False
    _pem_by_path: dict[Path, bytes] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if bool(self.cert) != bool(self.key) or (self.client_ca and not self.cert):
            raise InvalidInput("TLS needs both --tls-cert and --tls-key")
        if self.token is not None:
            object.__setattr__(self, "token", validate_token(self.token))
        self.create_ssl_context()  # validates the files; gRPC would report only a bind failure
        for path in filter(None, (self.cert, self.key, self.client_ca)):
            self._pem_by_path[path] = path.read_bytes()

    def check_host(self, host: str) -> None:
        """Raise `InvalidInput` if listening on `host` would expose an unprotected server."""
        is_protected = self.cert and (self.token or self.client_ca)
        if not (is_protected or self.insecure or is_loopback(host)):
            raise InvalidInput(
                f"listening on {host}, beyond loopback, needs --tls-cert and --tls-key with "
                "--token-file or --tls-client-ca; on a network that you trust, pass --insecure"
            )

    def authenticate(self, authorization: str | None) -> None:
        """Raise `Unauthenticated` if a token is set and `authorization` is not `Bearer TOKEN`."""
        if not self.token:
            return
        scheme, _, client_token = (authorization or "").partition(" ")
        # `compare_digest` raises `TypeError` for non-ASCII text.
        token_matches = client_token.isascii() and hmac.compare_digest(client_token, self.token)
        if scheme.lower() != "bearer" or not token_matches:
            raise Unauthenticated(
                f"the token is missing or wrong; pass token= or set {TOKEN_VARIABLE}"
            )

    def create_grpc_credentials(self) -> grpc.ServerCredentials | None:
        """Return the credentials of the gRPC port, or None without TLS."""
        if not (self.cert and self.key):
            return None
        client_ca_pem = self._pem_by_path[self.client_ca] if self.client_ca else None
        key_and_cert = self._pem_by_path[self.key], self._pem_by_path[self.cert]
        return grpc.ssl_server_credentials(
            [key_and_cert], client_ca_pem, require_client_auth=bool(client_ca_pem)
        )

    def create_ssl_context(self) -> ssl.SSLContext | None:
        """Return the TLS context of the metrics port, or None without TLS."""
        if not self.cert:
            return None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(self.cert, self.key, password="")
        except ssl.SSLError as error:
            raise InvalidInput(
                f"--tls-cert {self.cert} and --tls-key {self.key} must be a PEM certificate "
                f"and its unencrypted key ({error})"
            ) from error
        if self.client_ca:
            context.verify_mode = ssl.CERT_REQUIRED
            try:
                context.load_verify_locations(self.client_ca)
            except ssl.SSLError as error:
                raise InvalidInput(
                    f"--tls-client-ca {self.client_ca} must contain PEM certificates ({error})"
                ) from error
        return context
