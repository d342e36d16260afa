"""The benchmarks. Importing any of them turns off ONNX Runtime's telemetry, in their subprocesses too."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
