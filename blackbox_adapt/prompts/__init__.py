"""Torch modules that change an image before it is sent."""

from .base import NoPrompt, Prompt, PromptShape
from .captions import CaptionPrompt
from .coordinator import Coordinator
from .frames import Frame, Program
from .gated import GatedPrompt

PROMPTS = {
    "none": NoPrompt,
    "gated": GatedPrompt,
    "caption": CaptionPrompt,
    "coordinator": Coordinator,
    "frame": Frame,
    "program": Program,
}

__all__ = ["PROMPTS", "Coordinator", "Frame", "GatedPrompt", "NoPrompt", "Program", "Prompt", "PromptShape"]
