"""Finds the gateway's address and a token: in the arguments, the environment or the local data folder."""

import os
import ssl
import sys
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import grpc

from runstead._errors import Gateways, RunsteadError

CHANNEL_OPTIONS = [
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.use_local_subchannel_pool", 1),
    # Proxy variables in the environment are ignored, as in the Rust client.
    ("grpc.enable_http_proxy", 0),
]
ONE_GATEWAY_OPTIONS = [("grpc.keepalive_time_ms", 15_000)]
# These apply when there is another gateway to fail over to. The last one bounds an attempt to connect.
FAILOVER_OPTIONS = [
    ("grpc.keepalive_time_ms", 3000),
    ("grpc.keepalive_timeout_ms", 3000),
    ("grpc.http2.ping_timeout_ms", 3000),
    ("grpc.min_reconnect_backoff_ms", 3000),
]


def _home() -> Path:
    if named := os.environ.get("RUNSTEAD_HOME"):
        return Path(named)
    usual = "Library/Application Support" if sys.platform == "darwin" else ".local/share"
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / usual, "runstead")


def _from_home(name: str, otherwise: str) -> str:
    try:
        return (_home() / name).read_text()
    except OSError as cause:
        raise RunsteadError("invalid_argument", f"{_home() / name} cannot be read; {otherwise}") from cause


def _parse(url: str) -> tuple[str, bool]:
    """Returns the `HOST:PORT` of a URL, and whether the URL asks for TLS."""
    advice = "write HOST:PORT, http://HOST:PORT or https://HOST:PORT, with a port from 1 to 65535"
    refusal = RunsteadError("invalid_argument", f"the address {url!r} cannot be used; {advice}", url)
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        host = parts.hostname
        port = parts.port
        is_tls = parts.scheme == "https"
    except ValueError:
        raise refusal from None
    has_more = parts.path.strip("/") or parts.query or parts.fragment or "@" in parts.netloc
    if parts.scheme not in ("http", "https") or not host or port == 0 or has_more:
        raise refusal
    host = f"[{host}]" if ":" in host else host
    return f"{host}:{port or (443 if is_tls else 80)}", is_tls


def _certificates(ca_file: str) -> bytes:
    try:
        # gRPC would take anything, and then fail each connection without saying why.
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(ca_file)
        return Path(ca_file).read_bytes()
    except OSError as cause:
        fault = "has no PEM certificate" if isinstance(cause, ssl.SSLError) else "cannot be read"
        text = f"{ca_file} {fault}; give RUNSTEAD_CA_FILE or ca_file the certificate to trust"
        raise RunsteadError("invalid_argument", text, str(ca_file)) from cause


@dataclass(frozen=True)
class Address:
    """The gateways to connect to, each with its TLS credentials if it has any, and the token to present."""

    targets: tuple[tuple[str, grpc.ChannelCredentials | None], ...]
    token: str = field(repr=False)

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        return (("authorization", f"Bearer {self.token}"),)

    @staticmethod
    def find(url: str | None, token: str | None, ca_file: str | None) -> "Address":
        url = url or os.environ.get("RUNSTEAD_ADDR")
        ca_file = ca_file or os.environ.get("RUNSTEAD_CA_FILE")
        if not url:
            local = tomllib.loads(_from_home("gateway.toml", "run `runstead serve`, or set RUNSTEAD_ADDR"))
            url = str(local["url"])
            ca_file = ca_file or local.get("certificate")
        # A shell command that fails to fetch a token leaves the variable empty. That must be an error, and
        # not fall back to the owner's token.
        token = os.environ.get("RUNSTEAD_TOKEN") if token is None else token
        token = (_from_home("owner.token", "set RUNSTEAD_TOKEN") if token is None else token).strip()
        if not (token and token.isascii() and token.isprintable()):
            raise RunsteadError("token_invalid", "the token is empty, or has characters that no token has")
        parsed = [_parse(each.strip()) for each in url.rstrip(", ").split(",")]
        credentials = None
        if any(is_tls for _, is_tls in parsed):
            credentials = grpc.ssl_channel_credentials(_certificates(ca_file) if ca_file else None)
        return Address(tuple((target, credentials if is_tls else None) for target, is_tls in parsed), token)

    def connect(self, api: Any) -> Gateways:
        """Opens a channel to each gateway. `api` is the module `grpc` or `grpc.aio`."""
        options = CHANNEL_OPTIONS + (FAILOVER_OPTIONS if len(self.targets) > 1 else ONE_GATEWAY_OPTIONS)
        return Gateways(
            [
                api.secure_channel(target, tls, options) if tls else api.insecure_channel(target, options)
                for target, tls in self.targets
            ]
        )
