"""The Python client at its edges. Run as a script, this is the worker that the checks talk to."""

import asyncio
import contextlib
import os
import select
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from runstead import AsyncClient, Client, RunsteadError, _link, _worker, text_of, v1, worker

PATIENCE_S = 60


def until(holds):
    deadline = time.monotonic() + PATIENCE_S
    while not (value := holds()):
        assert time.monotonic() < deadline, "the condition never came to hold"
        time.sleep(0.01)
    return value


@contextlib.contextmanager
def refused(reason, saying=""):
    try:
        yield
    except RunsteadError as error:
        assert error.reason == reason and saying in error.message, repr(error)
    else:
        raise AssertionError(f"it was not refused as {reason}")


def bad_addresses_are_refused_at_once():
    for address in ["localhost:abc", "localhost:70000", "localhost:0", "ftp://localhost:1", "http://", "::1"]:
        with refused("invalid_argument", address):
            Client(address)
    for ca_file in ["absent.pem", __file__]:
        with refused("invalid_argument", ca_file):
            Client("https://localhost:1", ca_file=ca_file)


def a_bad_certificate_is_final():
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=runstead"
        " -addext subjectAltName=DNS:localhost -keyout key.pem -out cert.pem"
    )
    subprocess.run(command.split(), check=True, capture_output=True)
    credentials = grpc.ssl_server_credentials([(Path("key.pem").read_bytes(), Path("cert.pem").read_bytes())])
    server = grpc.server(ThreadPoolExecutor(1))
    port = server.add_secure_port("127.0.0.1:0", credentials)
    server.start()
    with refused("internal", "does not know"), Client(f"HTTPS://localhost:{port}", ca_file="cert.pem") as tls:
        tls.get_status()
    for ca_file in [None, "cert.pem"]:
        with refused("invalid_argument", "RUNSTEAD_CA_FILE"):
            Client(f"https://127.0.0.1:{port}", ca_file=ca_file).get_status()
    server.stop(None).wait()


def an_interrupted_turn_does_not_wait_for_the_gateway():
    def gateway():
        begin = {"BeginTurn": grpc.unary_unary_rpc_method_handler(lambda *_: b"")}
        handlers = [grpc.method_handlers_generic_handler("runstead.v1.SessionService", begin)]
        server = grpc.server(ThreadPoolExecutor(1), handlers)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        return server, f"127.0.0.1:{port}"

    async def cancelled():
        server, address = gateway()
        async with AsyncClient(address, retry_for_s=PATIENCE_S) as client, client.turn("chat"):
            server.stop(None).wait()
            raise asyncio.CancelledError

    began, (server, address) = time.monotonic(), gateway()
    with contextlib.suppress(KeyboardInterrupt), Client(address, retry_for_s=PATIENCE_S).turn("chat"):
        server.stop(None).wait()
        raise KeyboardInterrupt
    with contextlib.suppress(asyncio.CancelledError):
        asyncio.run(cancelled())
    assert time.monotonic() - began < PATIENCE_S


def closing_ends_a_follow():
    async def close_while_following(is_waiting):
        client, closing = AsyncClient(), []
        with refused("closed"):
            async for _ in client.follow(stream):
                closing.append(asyncio.create_task(client.close()))
                if not is_waiting:
                    await closing[0]
        with refused("closed"):
            await client.put_blob(v1.BlobScope(stream=stream), b"")

    client = Client()
    stream = f"session/{client.create_session().session.id}"
    with refused("closed"), ThreadPoolExecutor() as threads:
        for _ in client.follow(stream):
            threads.submit(client.close)
    with refused("closed"):
        client.with_token("other").get_status()
    with refused("closed"):
        client.put_blob(v1.BlobScope(stream=stream), b"")
    for is_waiting in [True, False]:
        asyncio.run(close_while_following(is_waiting))


def plain_iterables_and_unpaged_listings_serve():
    async def reply():
        async with AsyncClient() as client:
            session_id = (await client.create_session()).session.id
            async with client.turn(session_id) as turn:
                await turn.reply(["At ", "noon."])
            return [text_of(each) async for each in client.messages(session_id)]

    assert asyncio.run(reply()) == ["At noon."]
    with Client() as client:
        assert list(client.items(v1.ListConfigRequest()))


async def exits():
    sys.exit(3)


async def unruly_async(job):
    match job.task.title:
        case "async exit":
            await exits()
        case "nested exit":
            await asyncio.gather(exits())
        case "lingers":
            await job.async_client.complete_task(task_id=job.task.id, handoff=v1.Handoff(result="own"))
            await asyncio.Event().wait()
        case "leaks":
            token = job.client._address.token
            for piece in ["a ", *token, " b ", token[:2]]:
                job.log(piece)
                await asyncio.sleep(0)
            job.log(token[2])
            return [token]


class Unprintable(Exception):
    def __str__(self):
        raise ValueError


def unruly(job):
    match job.task.title:
        case "stop iteration":
            next(iter([]))
        case "group":
            raise BaseExceptionGroup("both", [SystemExit(), KeyError()])
        case "unprintable":
            raise Unprintable
        case "deaf":
            print("began", flush=True)
            job.stopped.wait()
            # The interpreter waits for a pool's threads as it exits.
            return ThreadPoolExecutor().submit(os.read, 0, 1).result().decode()
    return unruly_async(job)


@contextlib.contextmanager
def working(how):
    with Client() as client:
        client.create_profile(name=how)
    command, pipe = [sys.executable, __file__, how], subprocess.PIPE
    with Client() as client, subprocess.Popen(command, stdin=pipe, stdout=pipe) as process:
        try:
            yield client, process
        finally:
            process.kill()


def create(client, title, profile):
    return client.create_task(spec=v1.TaskSpec(title=title, assignee=profile)).task.id


def first_run(client, task_id):
    return until(lambda: [run for run in client.list_runs(task_id=task_id).runs if run.outcome])[-1]


def hear(process, line):
    assert select.select([process.stdout], [], [], PATIENCE_S)[0] and process.stdout.readline() == line


def whatever_a_function_raises_fails_only_its_run():
    with working("raises") as (client, process):
        for title, error in [
            ("stop iteration", "StopIteration"),
            ("group", "BaseExceptionGroup"),
            ("unprintable", "Unprintable"),
            ("async exit", "SystemExit: 3"),
            ("nested exit", "SystemExit: 3"),
        ]:
            run = first_run(client, create(client, title, "raises"))
            assert run.outcome == v1.RUN_OUTCOME_FAILED and run.error.startswith(error), run
        process.terminate()
        assert process.wait(PATIENCE_S) == 0


def a_run_is_stopped_after_its_own_verdict_and_its_token_is_masked():
    with working("lingers") as (client, _):
        lingering = create(client, "lingers", "lingers")
        first_run(client, lingering)
        # This task needs the worker's only slot, so it runs only once the lingering run has been stopped.
        leaking = create(client, "leaks", "lingers")
        log = text_of([*client.messages(first_run(client, leaking).session_id)][-1])
        assert log[:-3] == "a [secret] b ", log
        assert [client.get_task(task_id=each).result for each in (lingering, leaking)] == [
            "own",
            '["[secret]"]',
        ]


def run_ends_the_process_if_a_function_will_not_stop():
    with working("run") as (client, process):
        create(client, "deaf", "run")
        hear(process, b"began\n")
        process.terminate()
        assert process.wait(PATIENCE_S) == 1


def run_ends_the_process_before_a_lease_that_it_cannot_renew_is_over():
    with working("cut-off") as (client, process):
        client.set_config(key="worker.lease_ms", value="3000")
        create(client, "deaf", "cut-off")
        hear(process, b"began\n")
        gateway = int(os.environ["GATEWAY_PID"])
        os.kill(gateway, signal.SIGSTOP)
        try:
            assert process.wait(PATIENCE_S) == 1
        finally:
            os.kill(gateway, signal.SIGCONT)


def serve_keeps_a_task_until_its_function_returns():
    with working("serve") as (client, process):
        task_id = create(client, "deaf", "serve")
        hear(process, b"began\n")
        process.terminate()
        hear(process, b"overdue\n")
        assert [each for each in client.list_workers().workers if "serve" in each.offer.profiles]
        process.stdin.close()
        assert first_run(client, task_id).outcome == v1.RUN_OUTCOME_RELEASED


def check():
    bad_addresses_are_refused_at_once()
    a_bad_certificate_is_final()
    an_interrupted_turn_does_not_wait_for_the_gateway()
    closing_ends_a_follow()
    plain_iterables_and_unpaged_listings_serve()
    whatever_a_function_raises_fails_only_its_run()
    a_run_is_stopped_after_its_own_verdict_and_its_token_is_masked()
    run_ends_the_process_if_a_function_will_not_stop()
    serve_keeps_a_task_until_its_function_returns()
    run_ends_the_process_before_a_lease_that_it_cannot_renew_is_over()


async def serve(work):
    serving, loop = asyncio.create_task(work.serve()), asyncio.get_running_loop()

    def stop():
        serving.cancel()
        loop.call_later(_worker.STOP_TIMEOUT_S * 3, lambda: print("overdue", flush=True))

    loop.add_signal_handler(signal.SIGTERM, stop)
    await asyncio.wait([serving])


if __name__ == "__main__":
    how = sys.argv[1]
    _link.TIME_TO_FINISH_S = 0.1
    if how in ("run", "serve"):
        _worker.STOP_TIMEOUT_S = 0.1
    if how == "serve":
        asyncio.run(serve(worker(how)(unruly)))
    else:
        worker(how)(unruly).run()
