"""Choosing one of onnxruntime's providers: built in, a plug-in, missing or overwritten."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest

from onnxnms import OnnxNmsWarning
from onnxnms.runtime import computes_in_float16, open_session, placement_of, timed
from tests.edge.needs import need_qnn_emulator
from tests.hosts import DEMO
from tests.runtime.small import X, refusal, small_model
from tests.shared import ROOT

CPU, CUDA, TENSORRT = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt"))


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder for packages of our own making, which child processes see too."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), str(ROOT)]))
    return tmp_path


def install(site, package, version, folder):
    """What pip notes of a package that writes to `folder`."""
    notes = site / f"{package.replace('-', '_')}-{version}.dist-info"
    notes.mkdir()
    (notes / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: {version}\n")
    (notes / "top_level.txt").write_text(folder)


@pytest.mark.parametrize("provider", ["cpu", CPU])
def test_a_provider_goes_by_its_short_or_full_name(provider):
    session = open_session(small_model(), provider=provider)
    assert session(X)["y"].tolist() == [[3, 6]]
    assert placement_of(session) is None
    assert not computes_in_float16(provider)


@pytest.mark.parametrize("provider", ["NoSuchExecutionProvider", "azure", ""])
def test_a_provider_that_is_not_there_is_refused(provider):
    assert CPU in refusal(provider=provider)


@pytest.mark.parametrize(
    ("provider", "remedy"), [("qnn", 'pip install ".[qnn]"'), ("cuda", "with onnxruntime-gpu")]
)
def test_a_missing_provider_names_its_package(provider, remedy, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CPU])
    monkeypatch.setattr("pkgutil.iter_modules", list)
    assert remedy in refusal(provider=provider)


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_provider_that_does_not_start_is_no_fall_back_to_the_cpu(monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA, CPU])
    monkeypatch.setattr(onnxruntime.InferenceSession, "get_providers", lambda _: [CPU])
    assert "could not start CUDAExecutionProvider" in refusal(provider="cuda")


@pytest.mark.parametrize(("provider", "first"), [("cuda", []), ("tensorrt", [TENSORRT])])
def test_nvidias_providers_are_asked_to_do_without_tf32(provider, first, monkeypatch):
    asked = {}

    def note(*_, providers, **__):
        asked.update(providers=providers, override=os.environ["NVIDIA_TF32_OVERRIDE"])
        raise RuntimeError("there is no GPU here")

    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "1")
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [TENSORRT, CUDA, CPU])
    monkeypatch.setattr(onnxruntime, "InferenceSession", note)
    with pytest.raises(Exception, match="no GPU"):
        open_session(small_model(), provider=provider)
    assert asked["providers"] == [*first, (CUDA, {"use_tf32": "0"})]
    assert asked["override"] == ("0" if first else "1")


@pytest.mark.parametrize("build", ["onnxruntime-gpu", "onnxruntime-qnn", "onnxruntime-vendor"])
def test_two_builds_that_collide_are_named_with_the_repair(build, site):
    install(site, build, "1.23.0", "onnxruntime")
    message = refusal(provider="cuda")
    assert f"the packages onnxruntime and {build} collide" in message
    assert f"`pip uninstall -y onnxruntime {build}`" in message
    assert f"`pip install --no-deps {build}==1.23.0`" in message


def test_a_plugin_is_no_collision(site):
    install(site, "onnxruntime-qnn", "2.7.0", "onnxruntime_qnn")
    assert "collide" not in refusal(provider="cuda")


def test_what_is_left_after_removing_one_of_two_builds_gets_the_repair(site):
    install(site, "onnxruntime-gpu", "1.23.0", "onnxruntime")
    (site / "onnxruntime.py").touch()
    command = [sys.executable, "-m", "onnxnms", "inspect", DEMO]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode
    assert "pip install --no-deps onnxruntime-gpu==1.23.0" in done.stderr
    assert "Traceback" not in done.stderr


def test_any_plugin_is_found_by_its_name(site):
    (site / "onnxruntime_ep_some_npu.py").write_text("raise ImportError('no libnpu.so')")
    assert "somenpu" in refusal(provider="other")
    assert "no libnpu.so; check its drivers" in refusal(provider="SomeNpuExecutionProvider")


def test_qnn_computes_in_float16_for_any_thread_and_prints_nothing(capfd):
    need_qnn_emulator()
    session = open_session(small_model(), provider="QNNExecutionProvider")
    assert computes_in_float16("QNNExecutionProvider")
    assert session({"x": np.float32([[1, 2049]]), "gain": np.float32([1])})["y"][0, 1] != 2049
    with ThreadPoolExecutor(4) as pool:
        runs = pool.map(lambda gain: timed(session, X | {"gain": np.float32([gain])}), range(8))
    assert [outputs["y"][0, 1] for outputs, _ in runs] == pytest.approx(range(0, 16, 2), rel=1e-3)
    assert placement_of(session).describe() == (
        "0 of 1 nodes fell back to the CPU, and QNN's emulator runs 1 partition"
    )
    assert capfd.readouterr() == ("", "")


def test_nodes_that_fall_back_are_counted():
    need_qnn_emulator()
    model = small_model("a = Mul(x, gain)  b = Sinh(a)  y = Cosh(b)")
    with pytest.warns(OnnxNmsWarning, match="most of the model to the CPU; patch with --static"):
        placement = placement_of(open_session(model, provider="qnn"))
    assert placement.describe().startswith("2 of 3 nodes fell back to the CPU (Cosh, Sinh)")
