"""Serve the colour model with MLServer on 127.0.0.1: run_mlserver.py HTTP_PORT GRPC_PORT."""

import asyncio
import sys

import numpy as np
from mlserver import MLModel, MLServer, ModelSettings, Settings
from mlserver.codecs import NumpyCodec
from mlserver.settings import ModelParameters
from mlserver.types import InferenceResponse
from model import logits


class Colours(MLModel):
    """FP32 NCHW from 0 to 1 in, logits out."""

    async def predict(self, payload):
        images = NumpyCodec.decode_input(payload.inputs[0]).transpose(0, 2, 3, 1) * 255
        scores = np.array([logits(image) for image in images], np.float32)
        outputs = [NumpyCodec.encode_output("logits", scores)]
        return InferenceResponse(model_name=self.name, model_version=self.version, outputs=outputs)


async def main(http_port, grpc_port):
    settings = Settings(
        host="127.0.0.1", http_port=http_port, grpc_port=grpc_port, parallel_workers=0, metrics_endpoint=None
    )
    model = ModelSettings(name="colours", implementation=Colours, parameters=ModelParameters(version="v1"))
    await MLServer(settings).start([model])


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
