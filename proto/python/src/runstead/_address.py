"""Finding the gateway, as the command line does."""

import os
import sys
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

import grpc

from runstead._errors import RunsteadError

CHANNEL_OPTIONS = [
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.keepalive_time_ms", 15_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.use_local_subchannel_pool", 1),
    # As the Rust client does.
    ("grpc.enable_http_proxy", 0),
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


@dataclass(frozen=True)
class Address:
    target: str
    token: str = field(repr=False)
    credentials: grpc.ChannelCredentials | None

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        return (("authorization", f"Bearer {self.token}"),)

    @staticmethod
    def find(url: str | None, token: str | None, ca_file: str | None) -> "Address":
        url, ca_file = url or os.environ.get("RUNSTEAD_ADDR"), ca_file or os.environ.get("RUNSTEAD_CA_FILE")
        if not url:
            local = tomllib.loads(_from_home("gateway.toml", "run `runstead serve`, or set RUNSTEAD_ADDR"))
            url, ca_file = str(local["url"]), ca_file or local.get("certificate")
        # An empty token is what a failed export leaves, and it must not mean the owner's.
        token = os.environ.get("RUNSTEAD_TOKEN") if token is None else token
        token = (_from_home("owner.token", "set RUNSTEAD_TOKEN") if token is None else token).strip()
        if not (token and token.isascii() and token.isprintable()):
            raise RunsteadError("token_invalid", "the token is empty, or has characters that no token has")
        credentials = None
        if url.startswith("https://"):
            credentials = grpc.ssl_channel_credentials(Path(ca_file).read_bytes() if ca_file else None)
        return Address(url.split("://")[-1].rstrip("/"), token, credentials)
