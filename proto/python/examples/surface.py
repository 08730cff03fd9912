"""A surface: prints a session's replies as they stream, until the session ends. Give it the session's id."""

import asyncio
import sys

from runstead import AsyncClient, text_of, v1


async def main(session_id: str) -> None:
    printed = ""
    async with AsyncClient() as client:
        async for state in client.follow(f"session/{session_id}"):
            for record in state.records:
                added = record.event.session.message_added
                if added.ends_reply:
                    print(text_of(added.message)[len(printed) :], flush=True)
                    printed = ""
            print(state.text("reply/text")[len(printed) :], end="", flush=True)
            printed = state.text("reply/text")
            if state.rows["session"].session.status == v1.SESSION_STATUS_ENDED:
                return


asyncio.run(main(sys.argv[1]))
