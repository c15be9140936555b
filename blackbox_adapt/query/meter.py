"""The caps on spending, and the count that they are held to."""

from __future__ import annotations

import math
from fractions import Fraction
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from ..errors import CapReached, UsageError
from .ledger import Ledger, Totals

Account: TypeAlias = Literal["learn", "score"]


def _exact(dollars: float) -> Fraction:
    """The decimal that the user typed, so that $0.30 buys three images at $0.10."""
    if not math.isfinite(dollars) or dollars < 0:
        raise UsageError(f"A price or maximum cost must be a finite number of at least 0, not {dollars}.")
    return Fraction(str(dollars))


def affordable(max_cost: float | None, price: float | None) -> int | None:
    """The images that `max_cost` buys; None if it sets no limit."""
    if max_cost is None:
        return None
    if price is None:
        raise UsageError("--max-cost needs a price, and this provider's is unknown. Add -o price=USD.")
    cap, each = _exact(max_cost), _exact(price)
    return cap // each if each else None


class Charge(NamedTuple):
    """What was counted for one request. `dollars` is None if the price is unknown."""

    account: Account
    images: int
    dollars: Fraction | None


class Meter:
    """Counts every image before it leaves. `budget` caps "learn"; `max_cost` caps it and "score" together.

    With `path`, the counts outlive the process, and meters that share the file share the caps.
    """

    def __init__(
        self,
        *,
        price: float | None,
        budget: int | None = None,
        max_cost: float | None = None,
        path: Path | str | None = None,
    ) -> None:
        affordable(max_cost, price)
        self.price, self.budget, self.max_cost = price, budget, max_cost
        #: What is set aside for an image: the price, or more once requests turn out to cost more.
        self._each = None if price is None else _exact(price)
        self._last_billed_each = Fraction(0)
        self._billed_dollars, self._billed_images = Fraction(0), 0
        self._max_cost = None if max_cost is None else _exact(max_cost)
        self._ledger = Ledger(None if path is None else Path(path))

    def sent(self, account: Account) -> int:
        """Every attempt, including those that were turned away."""
        with self._ledger.reading() as totals:
            return totals.sent[account]

    def turned_away(self, account: Account) -> int:
        """The images sent that were throttled or found no connection, and so cost nothing."""
        with self._ledger.reading() as totals:
            return totals.turned_away[account]

    @property
    def cost(self) -> float | None:
        """US dollars spent on both accounts; None if the price is unknown."""
        with self._ledger.reading() as totals:
            return None if self._each is None else float(totals.spent(self._each))

    @property
    def billed_price(self) -> float | None:
        """What the replies so far say that an image costs on average, or else the price."""
        return float(self._billed_dollars / self._billed_images) if self._billed_images else self.price

    def room(self, account: Account, *, keep: int = 0) -> int | None:
        """The images that may still be sent with `keep` to spare; None is unlimited."""
        with self._ledger.reading() as totals:
            return min(self._rooms(totals, account, keep).values(), default=None)

    def require(self, account: Account, images: int, *, keep: int = 0) -> None:
        """Raise `CapReached` unless `images` can be sent with `keep` to spare."""
        with self._ledger.reading() as totals:
            self._require(totals, account, images, keep)

    def charge(self, account: Account, images: int, *, keep: int = 0, durable: bool = True) -> Charge:
        """Count `images` or raise `CapReached`. The count survives a kill; if `durable`, a power cut too."""
        with self._ledger.writing(durable=durable) as totals:
            self._require(totals, account, images, keep)
            totals.sent[account] += images
            if self._each is None:
                totals.unpriced += images
                return Charge(account, images, None)
            totals.dollars += images * self._each
            return Charge(account, images, images * self._each)

    def charge_dollars(self, account: Account, dollars: float | None) -> Charge:
        """Count a request that holds no image, or raise `CapReached`."""
        amount = _exact(dollars or 0)
        with self._ledger.writing(durable=bool(amount)) as totals:
            spent = totals.spent(self._each or 0)
            if amount and self._max_cost is not None and spent + amount > self._max_cost:
                raise CapReached(
                    f"--max-cost leaves too little for a request of ${float(amount):.4g} that must precede "
                    "the images. Raise it and run the same command again."
                )
            totals.dollars += amount
        return Charge(account, 0, amount)

    def refund(self, charge: Charge, images: int) -> None:
        """The service turned away that many of the images of `charge`, and does not bill them."""
        with self._ledger.writing(durable=False) as totals:
            totals.turned_away[charge.account] += images
            if charge.dollars is None:
                totals.unpriced -= images
            else:
                totals.dollars -= charge.dollars * images / charge.images

    def correct(self, charge: Charge, dollars: float) -> None:
        """Replace the estimate in `charge` by what the service says that it billed."""
        billed = _exact(dollars)
        with self._ledger.writing(durable=False) as totals:
            totals.dollars += billed - (charge.dollars or 0)
            if charge.dollars is None:
                totals.unpriced -= charge.images
            elif charge.images and self._each is not None:
                # It takes two in a row, so that one odd reply cannot make the cap look spent.
                each = billed / charge.images
                self._each = max(self._each, min(each, self._last_billed_each))
                self._last_billed_each = each
                self._billed_dollars += billed
                self._billed_images += charge.images

    def _rooms(self, totals: Totals, account: Account, keep: int) -> dict[str, int]:
        if account not in totals.sent:
            raise UsageError(f"Unknown account {account!r}. Use 'learn' or 'score'.")
        rooms = {}
        if account == "learn" and self.budget is not None:
            # Work that keeps a reserve is optional, and gives way so that all that is sent fits the budget.
            forgiven = 0 if keep > 0 else totals.turned_away["learn"]
            rooms["--budget"] = self.budget - totals.sent["learn"] + forgiven
        if self._max_cost is not None and self._each:
            rooms["--max-cost"] = (self._max_cost - totals.spent(self._each)) // self._each
        return {cap: max(0, room - max(0, keep)) for cap, room in rooms.items()}

    def _require(self, totals: Totals, account: Account, images: int, keep: int) -> None:
        for cap, left in self._rooms(totals, account, keep).items():
            if images > left:
                raise CapReached(
                    f"{cap} leaves room for {left:,} more images, and the next step needs {images:,}. "
                    "Raise it and run the same command again."
                )
