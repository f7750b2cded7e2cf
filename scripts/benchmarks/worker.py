"""Loads some models in onnxruntime or OpenVINO, and lets them take turns on each picture.

The job comes as JSON on the standard input; see `sparse.py`. `worker.mjs` does the same in Node.js.
"""

import json
import os
import re
import sys
import time
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"


def onnxruntime_loader(threads: int):
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = threads, 3
    # Else the idle threads of one model would keep the cores from the next.
    settings.add_session_config_entry("session.force_spinning_stop", "1")

    def load(path: str):
        session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
        name = session.get_inputs()[0].name
        return lambda picture: session.run(None, {name: picture})[0]

    return load


def openvino_loader(threads: int):
    import openvino

    core, settings = openvino.Core(), {"INFERENCE_PRECISION_HINT": "f32"}

    def load(path: str):
        model = core.compile_model(path, "CPU", settings | {"INFERENCE_NUM_THREADS": threads})
        return lambda picture: model(picture)[0]

    return load


def megabytes(key: str) -> float:
    return int(re.search(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def main(job: dict) -> dict:
    loaders = {"onnxruntime": onnxruntime_loader, "openvino": openvino_loader}
    load, photos = loaders[job["runtime"]](job["threads"]), job["photos"]
    values = np.fromfile(job["pictures"], np.float32, photos * np.prod(job["shape"]))
    pictures = values.reshape(photos, *job["shape"])
    memory, start = megabytes("VmRSS"), time.perf_counter()
    runs = list(map(load, job["models"]))
    load_ms = 1000 * (time.perf_counter() - start)

    for run in runs:  # the first run allocates
        run(pictures[0])
    ms, found = np.full((len(runs), photos), np.inf), np.zeros((len(runs), photos))
    for _ in range(job["repeats"]):
        for photo, picture in enumerate(pictures):
            for model, run in enumerate(runs):
                start = time.perf_counter()
                first_output = run(picture)
                ms[model, photo] = min(ms[model, photo], 1000 * (time.perf_counter() - start))
                found[model, photo] = first_output.flat[0]
    added = megabytes("VmHWM") - memory
    return {"ms": ms.tolist(), "found": found.tolist(), "load_ms": load_ms, "megabytes": added}


if __name__ == "__main__":
    json.dump(main(json.load(sys.stdin)), sys.stdout)
