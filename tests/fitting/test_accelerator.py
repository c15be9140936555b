import subprocess
import sys
from pathlib import Path


def test_fits_on_a_simulated_accelerator():
    tests = Path(__file__).parents[1] / "on_simulated_device.py"
    run = subprocess.run([sys.executable, "-m", "pytest", "-q", "-n0", tests], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
