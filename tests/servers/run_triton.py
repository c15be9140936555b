"""Serve the colour model with Triton on 127.0.0.1, once for each form of input: run_triton.py HTTP_PORT.

Triton also imports this file, as each model's code.
"""

import io
import os
import sys
import sysconfig
from pathlib import Path

#: The input's type and dims, and max_batch_size. Without batching, there is no batch axis.
MODELS = {
    "colours": ("FP32", [3, -1, -1], 4),
    "unbatched": ("FP32", [3, 48, 64], 0),
    "pairs": ("UINT8", [2, -1, -1, 3], 0),
    "files": ("STRING", [1], 8),
}
_CONFIG = """backend: "python"
max_batch_size: {most}
input [{{ name: "data_0", data_type: TYPE_{datatype}, dims: {dims} }}]
output [
  {{ name: "best", data_type: TYPE_INT64, dims: {best} }},
  {{ name: "fc6_1", data_type: TYPE_FP32, dims: {scores} }}
]
instance_group [{{ kind: KIND_CPU }}]
"""


class TritonPythonModel:
    def execute(self, requests):
        return [self._answer(request) for request in requests]

    def _answer(self, request):
        import numpy as np
        import triton_python_backend_utils as triton
        from colours import logits
        from PIL import Image

        given = triton.get_input_tensor_by_name(request, "data_0").as_numpy()
        if given.dtype == object:
            images = [np.asarray(Image.open(io.BytesIO(file))) for file in given.ravel()]
        elif given.dtype == np.uint8:
            images = given
        else:
            images = given.reshape(-1, *given.shape[-3:]).transpose(0, 2, 3, 1) * 255
        scores = np.array([logits(image) for image in images], np.float32)
        outputs = {"best": scores.argmax(1)[:, None], "fc6_1": scores[..., None, None]}
        return triton.InferenceResponse(
            [triton.Tensor(name, array[0] if given.ndim == 3 else array) for name, array in outputs.items()]
        )


def main(port):
    packages = Path(sysconfig.get_path("purelib"))
    home = packages / "pytriton" / "tritonserver"
    stub = home / "python_backend_stubs" / sysconfig.get_python_version() / "triton_python_backend_stub"
    (backend := Path("backends", "python").resolve()).mkdir(parents=True)
    for file in (stub, *(home / "backends" / "python").iterdir()):
        (backend / file.name).symlink_to(file)
    for name, (datatype, dims, most) in MODELS.items():
        (folder := Path("models", name, "1").resolve()).mkdir(parents=True)
        batch = dims[:1] * (len(dims) == 4)
        shapes = {"dims": dims, "best": [*batch, 1], "scores": [*batch, 12, 1, 1]}
        (folder.parent / "config.pbtxt").write_text(_CONFIG.format(most=most, datatype=datatype, **shapes))
        (folder / "model.py").write_text(Path(__file__).read_text())
        (folder / "colours.py").write_text(Path(__file__).with_name("model.py").read_text())
    only_http = [f"--allow-{part}=false" for part in ("grpc", "metrics", "sagemaker", "vertex-ai")]
    flags = [f"--backend-directory={backend.parent}", "--model-repository=models", *only_http]
    # Triton's embedded Python finds its environment through PATH.
    python = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    environment = os.environ | python | {"LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR")}
    server = home / "bin" / "tritonserver"
    os.execve(server, [server, *flags, "--http-address=127.0.0.1", f"--http-port={port}"], environment)


if __name__ == "__main__":
    main(int(sys.argv[1]))
