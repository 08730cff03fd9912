"""The built-in agent against llama.cpp's server. `tests/interop/real-model` installs what it needs."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

binary, server, weights = (str(Path(path).absolute()) for path in sys.argv[1:])
KEY = "a-key-for-llama-cpp"
home = Path(tempfile.mkdtemp())
environment = {"PATH": os.environ["PATH"], "HOME": str(home), "RUNSTEAD_HOME": str(home)}


@contextlib.contextmanager
def running(*command, **more):
    with (home / "log").open("a") as log:
        process = subprocess.Popen(command, env=environment | more, cwd=home, stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


def lines(*arguments):
    command = [binary, "--json", *arguments]
    done = subprocess.run(
        command, check=False, env=environment, cwd=home, capture_output=True, text=True, timeout=600
    )
    return [json.loads(line) for line in done.stdout.splitlines()]


def until(holds):
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            if holds():
                return
        time.sleep(0.05)
    sys.exit(f"a wait ran out; see {home / 'log'}")


def check(what, holds, seen):
    print("ok    " if holds else "FAILED", f"{what}: {seen}"[:200])
    if not holds:
        sys.exit(f"see {home / 'log'}")


def configure(stop="<|im_end|>"):
    request = f"temperature = 0, max_tokens = 48, stop = [{json.dumps(stop)}]"
    (home / "config.toml").write_text(f"[agent]\nstart = false\nrequest = {{ {request} }}\n")


def agent(*flags, key=KEY):
    return running(binary, "agent", "--base-url", url, "--model", "smollm2", *flags, RUNSTEAD_MODEL_KEY=key)


def chat(text, session=None):
    return lines("chat", "-q", text, *(["--session", session] if session else []))[-1]


def session_with(messages):
    (home / "history.json").write_text(json.dumps({"messages": messages}))
    lines("import", "history.json")
    return next(own["id"] for own in lines("session", "list") if own["preview"] == messages[0]["content"])


def example(name):
    call = {"id": name, "function": {"name": "read_file", "arguments": json.dumps({"path": name})}}
    return [
        {"role": "user", "content": f"Read {name}"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": name, "content": json.dumps({"ok": True, "content": "1|nothing"})},
        {"role": "assistant", "content": "It says: nothing."},
    ]


def chats_and_cards():
    lines("toolset", "define", "chat")
    lines("toolset", "define", "task")
    with agent(key="another-key"):
        turn = chat("Hello")
        check("a wrong key is named", "refused the key" in turn["error"], turn["error"])
    configure(stop="\n")
    with agent():
        turn = chat("What is the capital of France?")
        check("a reply", "Paris" in turn["reply"], turn["reply"])
        check(
            "its usage",
            turn["usage"]["input_tokens"] > 50 and turn["usage"]["output_tokens"] > 3,
            turn["usage"],
        )
        count = sum(
            "reply_extended" in json.dumps(own)
            for own in lines("watch", f"session/{turn['id']}", "--no-follow")
        )
        check("its deltas are logged as they come", count > 1, count)
        task = lines("task", "create", "Name a colour", "--assignee", "default")[0]["id"]
        card = lines("task", "wait", task)[-1]
        check("a card", card["status"] == "done", lines("task", "show", task)[0]["result"].splitlines()[:1])


def tool_call():
    # So small a model calls a tool only once it has seen examples.
    lines("toolset", "define", "chat", "read_file")
    configure()
    (home / "work").mkdir()
    (home / "work/notes.txt").write_text("tide\n")
    session = session_with([message for name in ["a.txt", "b.md", "list.txt"] for message in example(name)])
    with agent("--workdir", "work", "--max-turns", "3"):
        turn = chat("Read notes.txt", session)
    results = [own["text"] for own in lines("session", "replay", session) if own["role"] == "tool"]
    check(
        "a streamed tool call, and a reply to its result",
        "1|tide" in results[-1] and turn["reply"],
        turn["reply"],
    )


def overflow():
    lines("toolset", "define", "chat")
    words = " ".join(f"Item {number} is on the list." for number in range(90))
    session = session_with(
        [
            {"role": role, "content": text}
            for _ in range(5)
            for role, text in [("user", "List"), ("assistant", words)]
        ]
    )
    # The agent is given a larger context size than the server has, so the server must refuse the request.
    with agent("--context-tokens", "100000"):
        turn = chat("What is the capital of Italy?", session)
    count = sum(own["status"] == "compacted" for own in lines("session", "replay", session, "--all"))
    check(
        "an overflow is compacted",
        turn["status"] == "completed" and count > 0,
        f"{count} messages; {turn['error']}",
    )


with socket.create_server(("127.0.0.1", 0)) as free:
    port = str(free.getsockname()[1])
url = f"http://127.0.0.1:{port}/v1"
configure()
# SmolLM2's own template has no place for tools.
template = Path(__file__).absolute().with_name("tools.jinja")
flags = [
    "--host",
    "127.0.0.1",
    "--port",
    port,
    "-c",
    "2048",
    "-np",
    "1",
    "--api-key",
    KEY,
    "--chat-template-file",
    template,
]
with running(server, "-m", weights, *flags), running(binary, "serve", "--listen", "127.0.0.1:0"):
    until(lambda: urllib.request.urlopen(f"http://127.0.0.1:{port}/health") and lines("status"))
    chats_and_cards()
    tool_call()
    overflow()
subprocess.run(["rm", "-r", home], check=True)
