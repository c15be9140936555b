import os
import subprocess
import sys

import pytest

from blackbox_adapt.core.paths import staging, write_atomically

WRITER = """
import pathlib, sys
from blackbox_adapt.core.paths import staging
with staging(pathlib.Path(sys.argv[1])) as folder:
    (folder / "half").touch()
    print(flush=True)
    sys.stdin.read()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="There, only age tells that a folder is abandoned.")
def test_a_killed_writers_folder_is_removed_and_a_live_ones_is_not(tmp_path):
    command = [sys.executable, "-c", WRITER, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        write_atomically(tmp_path / "a", b"1")
        assert len(list(tmp_path.glob(".partial-*/half"))) == 1
        writer.kill()
    write_atomically(tmp_path / "a", b"2")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("a", b"2")]


def test_another_machines_folder_is_left_until_it_is_old(tmp_path):
    (foreign := tmp_path / ".partial-elsewhere@x").mkdir()
    with staging(tmp_path) as own:
        write_atomically(tmp_path / "a", b"")
        assert own.is_dir()
    write_atomically(tmp_path / "a", b"")
    assert foreign.is_dir()
    os.utime(foreign, (0, 0))
    write_atomically(tmp_path / "a", b"")
    assert not foreign.exists()
