"""Going on with the local head while the provider is down."""

import logging
import time
from typing import Literal, TypeAlias

from torch import Tensor

from ..errors import Outage
from ..query.layer import Answers
from .connection import Connection

log = logging.getLogger("blackbox_adapt")

OnOutage: TypeAlias = Literal["stop", "local"]
#: What an image is refused with if the local head is to answer it.
PROVIDER_DOWN = "The provider is down."
#: How long a provider may fail before it counts as down, and how long it is then left alone.
PATIENCE_SECONDS, REST_SECONDS = 5.0, 30.0


class Fallback:
    """Threads share it without a lock: the worst that a race does is to try the provider twice."""

    def __init__(self) -> None:
        self._try_again_at: float | None = None

    @property
    def down(self) -> bool:
        return self._try_again_at is not None

    def answer(self, connection: Connection, pixels: Tensor) -> Answers:
        """As `connection` would; in an outage, the replies that are in, and `PROVIDER_DOWN` for the rest."""
        if (try_again_at := self._try_again_at) is None or time.time() >= try_again_at:
            if try_again_at is not None:
                self._try_again_at = time.time() + REST_SECONDS
            try:
                answers = connection.answer(pixels, partial=True)
            except Outage as outage:
                if not self.down:
                    cause = str(outage).partition(". ")[0]
                    log.warning("%s. The local classifier answers until it is back.", cause)
                self._try_again_at = time.time() + REST_SECONDS
            else:
                if try_again_at is not None:
                    self._try_again_at = None
                return answers
        answers = connection.recall(pixels)
        return answers._replace(refused=dict.fromkeys(answers.refused, PROVIDER_DOWN))
