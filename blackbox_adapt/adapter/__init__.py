"""What a fit returns, how it is stored, and how it predicts. Nothing here imports `fitting`."""

from .adapter import Adapter
from .prediction import Prediction
from .predictor import Predictor

__all__ = ["Adapter", "Prediction", "Predictor"]
