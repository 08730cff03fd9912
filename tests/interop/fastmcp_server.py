"""FastMCP over stdio, or with a port over HTTP behind its own OAuth provider."""

import sys

from fastmcp import FastMCP
from fastmcp.server.auth.providers import in_memory
from mcp.server.auth.settings import ClientRegistrationOptions

TOKEN_LIFETIME_S = 4


class CountingProvider(in_memory.InMemoryOAuthProvider):
    refresh_count = 0

    async def exchange_refresh_token(self, *arguments, **named):
        tokens = await super().exchange_refresh_token(*arguments, **named)
        CountingProvider.refresh_count += 1
        return tokens


def refreshes() -> int:
    """How many tokens have been refreshed."""
    return CountingProvider.refresh_count


if sys.argv[1:]:
    port = int(sys.argv[1])
    in_memory.DEFAULT_ACCESS_TOKEN_EXPIRY_SECONDS = TOKEN_LIFETIME_S
    provider = CountingProvider(
        base_url=f"http://127.0.0.1:{port}",
        client_registration_options=ClientRegistrationOptions(enabled=True),
    )
    FastMCP("counter", auth=provider, tools=[refreshes]).run(
        transport="http", host="127.0.0.1", port=port, show_banner=False
    )
else:
    FastMCP("counter", tools=[refreshes]).run(show_banner=False)
