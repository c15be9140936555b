"""Serve SigLIP with Infinity on 127.0.0.1, with its telemetry off: run_infinity.py HTTP_PORT."""

import os
import sys
from pathlib import Path

MODEL = "google/siglip-base-patch16-224"

if __name__ == "__main__":
    quiet = {"DO_NOT_TRACK": "1", "INFINITY_ANONYMOUS_USAGE_STATS": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
    server = Path(sys.executable).with_name("infinity_emb")
    flags = ["--engine=torch", "--device=cpu", "--no-bettertransformer", "--no-model-warmup"]
    address = ["--host=127.0.0.1", f"--port={sys.argv[1]}"]
    os.execve(server, [server, "v2", f"--model-id={MODEL}", *flags, *address], os.environ | quiet)
