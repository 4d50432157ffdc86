"""Running a command and measuring it. Linux only, since memory is read from /proc."""

import json
import os
import re
import shlex
import shutil
import socket
import statistics
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
WORK = Path(os.environ.get("BENCHMARK_WORK", HERE / "work"))
"""Inputs are made once and stay here."""
OURS = str(Path(sys.executable).with_name("firecube"))

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "FIRECUBE_CONFIG": os.devnull, "PYTHONPATH": str(WORK / "plugins")}


class Cost(NamedTuple):
    wall: float
    cpu: float
    memory: float
    """Megabytes of all processes together at their peak, shared pages counted once."""
    largest: float
    """Peak megabytes of the largest process."""
    output: str = ""


def install_plugins():
    uv("pip", "install", "--python", sys.executable, "--reinstall", "--target", WORK / "plugins", HERE / "plugins")


def reference():
    """The reference's command, in an environment of its own."""
    if not (command := WORK / "reference/bin/firecube").exists():
        uv("venv", "--clear", "--python", sys.executable, WORK / "reference")
        uv("pip", "install", "--compile-bytecode", "--python", WORK / "reference", "firecube==0.1.7")
    return str(command)


def earlier(commit):
    """The command as it was at a commit of this repository, on today's libraries."""
    if not (command := WORK / f"at-{commit}/firecube").exists():
        command.parent.mkdir(parents=True, exist_ok=True)
        files = subprocess.run(["git", "archive", commit, "runtime"], cwd=HERE.parent, check=True, capture_output=True)
        subprocess.run(["tar", "-x"], input=files.stdout, cwd=command.parent, check=True)
        source, python = shlex.quote(str(command.with_name("runtime"))), shlex.quote(sys.executable)
        subprocess.run([sys.executable, "-m", "compileall", "-q", command.parent], check=True)
        command.write_text(f'#!/bin/sh\nPYTHONPATH={source}:$PYTHONPATH exec {python} -m firecube "$@"\n')
        command.chmod(0o755)
    return str(command)


def uv(*arguments):
    WORK.mkdir(exist_ok=True)
    subprocess.run(["uv", "--quiet", "--no-config", *map(str, arguments)], check=True, cwd=WORK)


def ingest(command, plugin, source, target, *flags, **options):
    target = target if str(target).startswith("s3://") else f"file://{target}"
    pairs = [part for key, value in options.items() for part in ("--option", f"{key}={json.dumps(value)}")]
    return [command, "ingest", plugin, "-i", source, "-t", target, *flags, *pairs]


def fresh(name):
    shutil.rmtree(target := WORK / "targets" / name, ignore_errors=True)
    target.parent.mkdir(parents=True, exist_ok=True)
    return target


def cached(folder):
    """Nobody should pay for the disk because the system has dropped the input from its cache."""
    for path in folder.iterdir():
        with path.open("rb", buffering=0) as file:
            while file.read(2**20):
                pass


def megabytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def measure(command, *, must_fail=False, together=True):
    """Without `together`, memory is only that of the largest process. Adding up shared pages slows a command."""
    os.sync()  # Otherwise a run pays for the last one's writes.
    with (WORK / "stdout").open("w+") as output, (WORK / "stderr").open("w+") as errors:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors)
        peaks, done = [0.0, 0.0], threading.Event()

        def watch():
            while not done.wait(0.1):
                shares, highs = zip(*_memory(process.pid, together), (0, 0), strict=True)
                peaks[:] = max(peaks[0], sum(shares)), max(peaks[1], *highs)

        (watcher := threading.Thread(target=watch)).start()
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - started
        done.set()
        watcher.join()
        process.returncode = os.waitstatus_to_exitcode(status)
    if bool(process.returncode) != must_fail:
        raise RuntimeError(f"{command} ended with {process.returncode}:\n{(WORK / 'stderr').read_text()[-2000:]}")
    return Cost(wall, usage.ru_utime + usage.ru_stime, *peaks, (WORK / "stdout").read_text())


def undisturbed(take, tries=20):
    """Calls `take` again if the host of this virtual machine gave its cores to others meanwhile."""

    def stolen():
        return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")

    for _ in range(tries):
        before, cost = stolen(), take()
        if stolen() - before <= 0.02 * os.cpu_count() * cost.wall:
            return cost
    raise RuntimeError(f"The host disturbed {tries} runs in a row. Try again when it is quiet.")


def _memory(pid, together):
    """The proportional size and the peak resident size of a process and of each descendant."""
    with suppress(OSError, TypeError):
        share = re.search(r"Pss:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[1] if together else 0
        high = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
        yield int(share) * 1024 / 1e6, int(high) * 1024 / 1e6
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                yield from _memory(child, together)


def median(costs):
    return Cost(*(statistics.median(values) for values in list(zip(*costs, strict=True))[:4]))


def table(header, rows):
    print(
        "\n".join("| " + " | ".join(map(str, row)) + " |" for row in (header, ["---"] * len(header), *rows)),
        "\n",
        flush=True,
    )


@contextmanager
def s3_server():
    """moto on loopback, with the bucket `bench`. Yields a function that counts a command's requests."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    endpoint, log = f"http://127.0.0.1:{port}", WORK / "s3.log"
    os.environ |= {"FIRECUBE_ENDPOINT_URL": endpoint, "FIRECUBE_ACCESS_KEY": "bench", "FIRECUBE_SECRET_KEY": "bench"}
    command = [sys.executable, "-u", "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with log.open("w") as lines, subprocess.Popen(command, stdout=lines, stderr=lines) as server:

        def requests(command):
            before = log.read_text().count(" HTTP/1.1")
            measure(command)
            return log.read_text().count(" HTTP/1.1") - before

        try:
            for _ in range(300):
                with suppress(OSError):
                    urllib.request.urlopen(urllib.request.Request(f"{endpoint}/bench", method="PUT")).close()
                    break
                time.sleep(0.1)
            yield requests
        finally:
            server.kill()


def bucket():
    import s3fs

    return s3fs.S3FileSystem(
        endpoint_url=os.environ["FIRECUBE_ENDPOINT_URL"], key="bench", secret="bench", use_listings_cache=False
    )
