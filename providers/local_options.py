"""The options that both local providers take."""

from typing import Literal

from pydantic import Field

from blackbox_adapt.provider import Options


class LocalOptions(Options):
    model: str = Field(description="A Hugging Face name or a folder.")
    revision: str | None = Field(None, description="A branch, tag or commit of the model.")
    device: str = Field("auto", description="auto, cpu, cuda, cuda:N or mps.")
    precision: Literal["auto", "float32", "half", "int8"] = Field(
        "auto", description="auto takes the fastest that the hardware has."
    )
    compile: bool | None = Field(None, description="Use torch.compile; unset, on CUDA if a fit repays it.")
    batch_size: int | None = Field(None, ge=1, description="Images in one pass: 8 on a CPU, else 128.")
