"""The names of training and test splits, and the choice among them."""

import re
import unicodedata
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from ..errors import DataError
from .labels import NoLabels
from .listing import Listing, natural_key, some

TRAIN, TEST, VALIDATION = "train", "test", "validation"
_ROLES = {
    **dict.fromkeys(["train", "training", "trn"], TRAIN),
    **dict.fromkeys(["test", "testing", "tst", "holdout", "heldout"], TEST),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev", "eval", "evaluation"], VALIDATION),
}
_FILLERS = "data(?:set)?|set|split|images?|imgs?|labels?|annotations?|files|public|private|final|of"
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]+")
_SPLIT_NAME = re.compile(rf"(?:{_FILLERS})*({'|'.join(_ROLES)})(?:{_FILLERS})*")
# What a test split's images are filed under when their labels are withheld.
_WITHHELD = re.compile(rf"-1|unknown|unlabell?ed|(?:test|{_FILLERS}|[\W_])+", re.IGNORECASE)
#: Folder names that say when or where images were taken, and seldom what they show.
BATCH = re.compile(
    r"(19|20)\d\d[\d\W_]*|(.*[\W_])?(day|week|batch|lot|cam(era)?|session|run|part|patient|subject|site|video"
    r"|clip|plate|slide|scan|images)[\W_]*\d+",
    re.IGNORECASE,
)

Lister = Callable[[], Listing]


def role_of(name: str) -> str | None:
    """For a name that says nothing else, such as `Training_Set` or `test1`, but not `test tube`."""
    match = _SPLIT_NAME.fullmatch(re.sub(r"[\W\d_]", "", unicodedata.normalize("NFKC", name).casefold()))
    return _ROLES[match[1]] if match else None


def role_within(name: str) -> tuple[str | None, list[str]]:
    """For a name such as `seg_train`: the role, and the other words."""
    if role := role_of(name):
        return role, []
    words = [word.casefold() for word in _WORDS.findall(name)]
    roles = {_ROLES[word] for word in words if word in _ROLES}
    return roles.pop() if len(roles) == 1 else None, [word for word in words if word not in _ROLES]


def find_roles(names: Collection[str]) -> dict[str, str]:
    """Which of some sibling folders or keys are splits. Nothing if they are classes: a train is a vehicle."""
    roles = {name: role for name in names if (role := role_of(name))}
    if len(set(roles.values())) == len(names) or {TRAIN} < set(roles.values()):
        return roles
    families: dict[str, dict[str, str]] = {}
    for name in names:
        role, others = role_within(name)
        if role:
            families.setdefault(" ".join(others), {})[name] = role
    whole = [family for family in families.values() if {TRAIN} < set(family.values())]
    return {name: role for family in whole for name, role in family.items()}


@dataclass
class Splits:
    """Labelled data whose parts are listed only when they are needed."""

    name: str
    parts: dict[str, Lister]  # one, named "", if the data has no splits
    roles: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def whole(cls, name: str, lister: Lister) -> "Splits":
        return cls(name, {"": lister})

    def train(self) -> Listing:
        return self._list(self._training_part() if self.roles else "")

    def test(self) -> Listing:
        if not self.roles:
            return self._list("")
        listing, _ = self.held_out()
        if listing is None:
            raise DataError(f"{self.name} has no test split" + (" with labels" if self._named(TEST) else ""))
        return listing

    def held_out(self) -> tuple[Listing | None, list[str]]:
        """The first test split that has labels, or else validation split, and notes on the others."""
        notes, listing = [], None
        unused = [name for name in self.parts if self.roles and name not in self._named(TRAIN)[:1]]
        for name in self._named(TEST) + self._named(VALIDATION):
            unused.remove(name)
            if listing := self._labelled(name):
                break
            notes.append(f"Left out the split {name!r}, which has no labels")
        if unused:
            notes.append(f"Left out what belongs to neither the training nor the test split: {some(unused)}")
        return listing, notes

    def together(self) -> Listing:
        listing = Listing(notes=list(self.notes))
        for lister in self.parts.values():
            listing.add(lister())
        return listing

    def _named(self, role: str) -> list[str]:
        names = [name for name in self.roles if self.roles[name] == role]
        return sorted(names, key=lambda name: (name.casefold() not in _ROLES, natural_key(name)))

    def _training_part(self) -> str:
        names = self._named(TRAIN)
        if not names:
            raise DataError(f"{self.name} has no train split, only {some(self.parts)}")
        if len(names) > 1 and names[0].casefold() not in _ROLES:
            raise DataError(
                f"in {self.name}, {some(names)} could each be the training split; give one of them"
            )
        return names[0]

    def _list(self, name: str) -> Listing:
        part = self.parts[name]()
        listing = Listing(notes=list(self.notes), default_shots=part.default_shots)
        listing.add(part)  # a copy, because the part may be asked for again
        return listing

    def _labelled(self, name: str) -> Listing | None:
        try:
            listing = self._list(name)
        except NoLabels:
            return None
        labels = {item.label for item in listing.items}
        withheld = len(labels) == 1 and (_WITHHELD.fullmatch(min(labels)) or labels == {name})
        return None if withheld or not (labels or listing.problems) else listing
