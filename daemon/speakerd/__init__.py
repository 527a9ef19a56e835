"""Live speaker verification."""

import os

# Each library reads this once, as it is imported. ONNX Runtime would otherwise report every model and run to its maker.
for _name in ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY"):
    os.environ.setdefault(_name, "1")
