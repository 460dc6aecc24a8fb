"""A Dask cluster of real processes on 127.0.0.1, with the dashboards off."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager

from distributed import Client


class Cluster:
    def __init__(self, folder):
        self.folder, self.processes, self.workers = folder, [], []
        file = folder / "scheduler.json"
        self._start(["scheduler", "--port", "0", "--scheduler-file", file], folder)
        deadline = time.monotonic() + 60
        while not (file.exists() and file.read_text().endswith("}")):
            assert time.monotonic() < deadline, "the scheduler did not start"
            time.sleep(0.05)
        self.address = json.loads(file.read_text())["address"]

    def _start(self, arguments, cwd, prefix=()):
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [*prefix, sys.executable, "-m", "dask", *arguments, *local]
        with (self.folder / "dask.log").open("a") as log:
            self.processes.append(subprocess.Popen(command, cwd=cwd, stdout=log, stderr=log))
        return self.processes[-1]

    def add_worker(self, cwd, *options, prefix=()):
        cwd.mkdir(parents=True, exist_ok=True)
        arguments = [
            "worker",
            self.address,
            "--no-nanny",
            "--nthreads",
            "1",
            "--local-directory",
            self.folder,
        ]
        self.workers.append(self._start([*arguments, *options], cwd, prefix))
        return self.workers[-1]

    def wait(self):
        with Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(len(self.workers), timeout=60)


@contextmanager
def running_cluster(folder):
    folder.mkdir()
    cluster = Cluster(folder)
    try:
        yield cluster
    finally:
        for process in cluster.processes:
            process.kill()
            process.wait()
