"""The benchmark runs without ../shared, and its own checks of each contender's output pass."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.shared import ROOT


@pytest.mark.skipif(sys.platform != "linux", reason="it reads its memory from /proc")
def test_the_generated_mode_prints_every_table(tmp_path):
    if not all(map(find_spec, ("cv2", "openvino", "matplotlib"))):
        pytest.skip("the benchmark needs the extra `all`")
    flags = ["--generated", "--photos=1", "--threads=1", "--most-candidates=10"]
    flags.append("--runtime=onnxruntime")
    command = [sys.executable, ROOT / "scripts" / "benchmark.py", *flags]
    done = subprocess.run([*command, "--plot", tmp_path / "t.png"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("\n| --- |") == 8
    assert (tmp_path / "t.png").stat().st_size > 0
