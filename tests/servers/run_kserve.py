"""Serve the colour model with KServe on 127.0.0.1: run_kserve.py HTTP_PORT."""

import sys

import numpy as np
import uvicorn
from fastapi import FastAPI
from kserve import InferOutput, InferResponse, Model, ModelRepository
from kserve.protocol.dataplane import DataPlane
from kserve.protocol.model_repository_extension import ModelRepositoryExtension
from kserve.protocol.rest.server import RESTServer
from model import logits


class Colours(Model):
    """Floats are NCHW from 0 to 1 and UINT8 is NHWC. A second output makes the client choose."""

    async def predict(self, payload, headers=None, response_headers=None):
        images = payload.inputs[0].as_numpy()
        if images.dtype != np.uint8:
            images = images.astype(np.float32).transpose(0, 2, 3, 1) * 255
        scores = np.array([logits(image) for image in images], np.float32)
        arrays = {"best": scores.max(1), "logits": scores}
        outputs = [InferOutput(name, list(array.shape), "FP32", array) for name, array in arrays.items()]
        return InferResponse(
            "1",
            self.name,
            outputs,
            use_binary_outputs=payload.use_binary_outputs,
            requested_outputs=payload.request_outputs,
        )


def main(port):
    model, models, app = Colours("colours"), ModelRepository(), FastAPI()
    model.ready = True
    models.update(model)
    # KServe's own launcher binds every interface, so its routes go on an application of ours.
    server = RESTServer("unused:app", DataPlane(models), ModelRepositoryExtension(models), port)
    server._register_endpoints(app)
    server._add_exception_handlers(app)
    uvicorn.run(app, host="127.0.0.1", port=port, log_level="warning", timeout_keep_alive=65)


if __name__ == "__main__":
    main(int(sys.argv[1]))
