"""Conventions shared by clients and servers: gRPC metadata, tokens and loopback addresses."""

import ipaddress
import re

from ..batch import Description
from ..errors import InvalidInput

TOKEN_VARIABLE = "POINTMIX_TOKEN"

AUTHORIZATION_KEY = "authorization"
EXPECTED_IDENTITY_KEY = "pointmix-expect"
# Lets a server at capacity reject a large request before receiving it.
REQUEST_SIZE_KEY = "pointmix-bytes"


def validate_token(token: object) -> str:
    """Return `token` without surrounding whitespace. The error message never includes the token."""
    if not isinstance(token, str) or not re.fullmatch(r"[!-~]{1,4096}", token.strip()):
        raise InvalidInput(
            "the token must be 1 to 4,096 printable ASCII characters without spaces; "
            "generate one with `openssl rand -hex 32`"
        )
    return token.strip()


def format_server_identity(description: Description) -> str:
    """Return "VERSION/BUNDLE", which must be equal for replicas to give the same results."""
    return f"{description.version}/{description.bundle}"


def is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback IP address or `localhost`.

    Other host names are not resolved, because their DNS records can change.
    """
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"
