import importlib
import os
import socket
import subprocess
import sys

import pytest

from support import needs
from support.needs import ROOT


@pytest.fixture(scope="module")
def tiny():
    needs.module("accelerate")
    needs.module("torch").set_num_threads(1)
    return importlib.import_module("training.tiny_trainers")


@pytest.fixture
def launch(tmp_path):
    """Runs a script as so many ranks on loopback, and returns what rank 0 printed."""

    def launch(ranks, script, *arguments):
        env = os.environ | {"PYTHONPATH": f"{ROOT}/docs/examples:{ROOT}/tests", "OMP_NUM_THREADS": "1"}
        if ranks > 1:
            with socket.create_server(("127.0.0.1", 0)) as free:
                env |= {
                    "MASTER_ADDR": "127.0.0.1",
                    "MASTER_PORT": str(free.getsockname()[1]),
                    "GLOO_SOCKET_IFNAME": "lo",
                }
            env |= {"WORLD_SIZE": str(ranks), "LOCAL_WORLD_SIZE": str(ranks), "ACCELERATE_USE_CPU": "true"}
        own = [{"RANK": str(rank), "LOCAL_RANK": str(rank)} if ranks > 1 else {} for rank in range(ranks)]
        command = [sys.executable, script, *arguments]
        processes = [
            subprocess.Popen(command, env=env | more, cwd=tmp_path, stdout=subprocess.PIPE, text=True) for more in own
        ]
        try:
            printed = [process.communicate(timeout=200)[0] for process in processes]
        finally:
            for process in processes:
                process.kill()
        assert [process.returncode for process in processes] == [0] * ranks
        return printed[0]

    return launch
