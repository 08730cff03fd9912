"""Runs one page's examples as a reader would: in order, in one shell, beside a running gateway."""

import contextlib
import os
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import scripted_model
from pages import Block, Page

HERE = Path(__file__).resolve().parent
PAGE_TIMEOUT_S = 100
STOP_TIMEOUT_S = 15

# The ports that the manual names. Each is replaced by a free one, so that pages can run side by side
# and never reach a gateway or a model that the developer has running.
GATEWAY_PORT = "7411"
SECOND_GATEWAY_PORT = "7443"
MODEL_PORT = "11434"

# The home folder as the manual's outputs show it.
SHOWN_HOME = "/home/me"

GATEWAY = Block("sh", line=0, end_line=0, text="runstead serve", ready_text="is listening")


@dataclass
class Programs:
    binary: Path
    interop: Path
    hermes_samples: Path


@dataclass
class Outcome:
    outputs: dict[int, str] = field(default_factory=dict)
    """What each block printed, by the number of its first line."""
    problems: list[str] = field(default_factory=list)


def free_port() -> str:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return str(listener.getsockname()[1])


def prepare_home(folder: Path, programs: Programs, gateway_port: str) -> dict[str, str]:
    """Makes a home folder and a folder of programs, and returns the environment that uses them."""
    home = folder / "home"
    data = home / ".local/share/runstead"
    data.mkdir(parents=True, mode=0o700)
    (data / "config.toml").write_text(f'listen = "127.0.0.1:{gateway_port}"\n')
    (home / ".hermes").mkdir()
    for name in ["state.db", "kanban.db"]:
        shutil.copyfile(programs.hermes_samples / name, home / ".hermes" / name)

    commands = folder / "bin"
    commands.mkdir()
    (commands / "runstead").symlink_to(programs.binary)
    (commands / "npx").symlink_to(HERE / "stand-ins/npx")
    (commands / "mcp-server-memory").symlink_to(programs.interop / "node_modules/.bin/mcp-server-memory")
    for agent in ["claude", "codex", "hermes"]:
        (commands / agent).symlink_to(HERE / "stand-ins/agent.py")

    # The second folder has a `python3` with Runstead's Python client installed.
    path = [str(commands), str(programs.interop / "client/bin"), os.environ["PATH"]]
    return {"HOME": str(home), "PATH": os.pathsep.join(path), "LANG": "C.UTF-8", "TZ": "UTC"}


def script_for(blocks: list[Block], ports: dict[str, str]) -> str:
    """One bash script for the page, which calls the functions of prelude.sh."""
    parts = [(HERE / "prelude.sh").read_text()]
    for block in blocks:
        text = block.text
        for shown, real in ports.items():
            text = text.replace(f":{shown}", f":{real}")
        parts.append(f"_begin {block.line}")
        if block.saved_as:
            parts.append(f"printf '%s\\n' {shlex.quote(text)} >{block.saved_as}")
        elif block.ready_text:
            parts.append(f'(\n{text.removesuffix("&")}\n) >"$_output" 2>&1 &')
            parts.append(f"_wait_for_text $! {shlex.quote(block.ready_text)}")
        else:
            parts.append(f'{{\n{text}\n}} >"$_output" 2>&1')
        parts.append("_end")
    parts.append("_check_background_jobs")
    return "\n".join(parts) + "\n"


def stop_group(group: int) -> None:
    """Ends what the page left running. Only the page's shell and its children are in the group."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, signal.SIGTERM)
        deadline = time.monotonic() + STOP_TIMEOUT_S
        while time.monotonic() < deadline:
            os.killpg(group, 0)
            time.sleep(0.05)
        os.killpg(group, signal.SIGKILL)


def run_script(script: Path, results: Path, environment: dict[str, str]) -> str:
    """Returns why the script failed, or nothing."""
    with open(results / "shell", "w") as log:
        shell = subprocess.Popen(
            ["bash", script, results],
            cwd=environment["HOME"],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        status = shell.wait(PAGE_TIMEOUT_S)
        return f"it ended with status {status}" if status else ""
    except subprocess.TimeoutExpired:
        return f"the page was still running after {PAGE_TIMEOUT_S} s"
    finally:
        shell.kill()
        shell.wait()
        stop_group(shell.pid)


def run(page: Page, programs: Programs) -> Outcome:
    blocks = [each for each in page.blocks if each.saved_as or (each.language == "sh" and not each.not_run)]
    outcome = Outcome()
    if not blocks:
        return outcome
    starts_own_gateway = blocks[0].text.startswith("runstead serve")
    steps = blocks if starts_own_gateway else [GATEWAY, *blocks]

    with tempfile.TemporaryDirectory(prefix="manual-") as name, scripted_model.serve() as model_port:
        folder = Path(name).resolve()
        ports = {GATEWAY_PORT: free_port(), SECOND_GATEWAY_PORT: free_port(), MODEL_PORT: str(model_port)}
        environment = prepare_home(folder, programs, ports[GATEWAY_PORT])
        results = folder / "results"
        results.mkdir()
        script = folder / "page.sh"
        script.write_text(script_for(steps, ports))

        if failure := run_script(script, results, environment):
            line = (results / "line").read_text().strip()
            files = [results / f"{line}.out", results / "shell"]
            printed = "".join(file.read_text(errors="replace") for file in files if file.exists())
            outcome.problems.append(f"{page.name}:{line}: {failure}\n{printed}")
            return outcome

        for block in blocks:
            printed = (results / f"{block.line}.shown").read_text(errors="replace")
            for shown, real in ports.items():
                printed = printed.replace(f":{real}", f":{shown}")
            outcome.outputs[block.line] = printed.replace(environment["HOME"], SHOWN_HOME)
    return outcome
