import os
import signal
import subprocess
import sys
import time

import pytest

from pragdiv import processes
from pragdiv.errors import UserError
from pragdiv.processes import Helper, forked_results


def append(path, text):
    time.sleep(0.01)
    with path.open("a") as file:
        file.write(text)


def refuse():
    raise UserError("no")


@pytest.mark.parametrize("forks", [True, False])
def test_a_helper_makes_its_calls_in_order_and_finishes_them(tmp_path, forks, monkeypatch):
    monkeypatch.setattr(processes, "CAN_FORK", forks)
    with pytest.raises(KeyboardInterrupt), Helper(finishes=True) as helper, Helper():
        assert (helper.ask(os.getpid) != os.getpid()) == forks
        with pytest.raises(UserError, match="no"):
            helper.ask(refuse)
        for letter in "abc":
            helper.tell(append, tmp_path / "log", letter)
        raise KeyboardInterrupt
    assert (tmp_path / "log").read_text() == "abc"


def test_a_killed_helper_leaves_its_work_to_this_process(caplog):
    with Helper(finishes=True) as helper:
        os.kill(helper.ask(os.getpid), signal.SIGINT)
        own = helper.ask(os.getpid)
        assert own != os.getpid()
        os.kill(own, signal.SIGKILL)
        assert helper.ask(os.getpid) == os.getpid() and "was killed" in caplog.text


def test_forked_calls_need_no_pickling_and_keep_their_order_and_errors(monkeypatch):
    monkeypatch.setattr(processes, "cores", lambda: 2)
    found = list(forked_results([lambda n=n: (n, os.getpid()) for n in range(5)]))
    assert [n for n, _ in found] == [0, 1, 2, 3, 4] and os.getpid() not in dict(found).values()
    with pytest.raises(UserError, match="no"):
        list(forked_results([int, refuse]))


def test_no_process_outlives_a_killed_command():
    program = """
import os, time
from pragdiv import processes
processes.cores = lambda: 2
with processes.Helper(finishes=True), processes.Helper():
    list(processes.forked_results([lambda: (print(flush=True), time.sleep(600))] * 2))
"""
    command = subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE)
    command.stdout.readline()
    command.kill()
    command.communicate(timeout=60)  # which waits for every process that holds the pipe
    assert command.returncode == -signal.SIGKILL
