"""What can be wrong with labels. Faults go to `problems`; what is only left out goes to `notes`."""

from collections.abc import Callable, Collection, Sequence

from .labels import match_names
from .listing import Item, Listing, counted, natural_key, raise_problems, some

MAX_CLASSES = 10_000


def check_classes(train: Listing, problems: list[str]) -> list[str]:
    """The classes, in natural order."""
    names = {item.label for item in train.items}
    if len(names) > MAX_CLASSES:
        limit = f"{len(names):,} classes are more than the limit of {MAX_CLASSES:,}"
        raise_problems([*problems, f"{limit}; does each image have a label of its own?"])
    for name, place in train.empty_classes.items():
        problems.append(f"the class {name!r} has no images in {place}; add some or remove it")
    for name in sorted(names):
        if any("\ud800" <= letter <= "\udfff" for letter in name):  # could not be saved with the adapter
            problems.append(f"the class name {name!a} is not valid Unicode; rename its folder")
    classes = sorted(names | set(train.empty_classes), key=natural_key)
    if len(classes) == 1 and train.items and not train.problems:
        problems.append(
            f"the training data has only one class, {classes[0]!r} (as in {train.items[0].name}); "
            "at least two are needed, each a folder directly inside the one given or a label of its own"
        )
    return classes


def match_test_classes(
    test: Listing, classes: Sequence[str], notes: list[str], problems: list[str]
) -> list[Item]:
    """The test images, with each label spelled as its class is."""
    members: dict[str, list[str]] = {}
    for item in test.items:
        members.setdefault(item.label, []).append(item.name)
    matches = {name: classes[index] for name, index in match_names(members, classes).items()}
    for name, files in members.items():
        if name not in matches:
            if classes:  # with none, the training data's own problem says it all
                problems.append(
                    f"the test class {name!r} ({some(files, 2)}) is not a training class: {some(classes, 10)}"
                )
        elif matches[name] != name:
            notes.append(f"Took the test class {name!r} to be {matches[name]!r}")
    present = set(matches.values())
    if test.items and (absent := [name for name in classes if name not in present]):
        notes.append(f"These classes have no test images: {some(absent)}")
    return [item._replace(label=matches.get(item.label, item.label)) for item in test.items]


def find_conflicts(
    items: Sequence[Item], digests: Sequence[str], is_blank: Callable[[str], bool]
) -> list[str]:
    """Images with equal pixels and different labels."""
    groups: dict[str, dict[str, str]] = {}
    for item, digest in zip(items, digests, strict=True):
        if digest:
            groups.setdefault(digest, {}).setdefault(item.label, item.name)
    return [
        ("blank images" if is_blank(digest) else "one image")
        + " under two labels: "
        + some(f"{name} is {label!r}" for label, name in group.items())
        for digest, group in groups.items()
        if len(group) > 1
    ]


def note_copies(items: Sequence[Item], digests: Sequence[str]) -> list[str]:
    first: dict[str, int] = {}
    copies = [
        f"{item.name} (as {items[first[digest]].name})"
        for row, (item, digest) in enumerate(zip(items, digests, strict=True))
        if first.setdefault(digest, row) != row
    ]
    if not copies:
        return []
    return [
        f"Kept {counted(len(copies), 'training image')} with the same pixels as another: {some(copies, 3)}"
    ]


def drop_seen(
    items: Sequence[Item], digests: Sequence[str], seen: Collection[str], notes: list[str]
) -> list[int]:
    """The rows of the test images that training has not seen."""
    if both := [item.name for item, digest in zip(items, digests, strict=True) if digest in seen]:
        notes.append(
            f"Left out {counted(len(both), 'test image')} that the training data also holds: {some(both)}"
        )
    return [row for row, digest in enumerate(digests) if digest and digest not in seen]
