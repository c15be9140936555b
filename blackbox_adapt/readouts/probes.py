"""Extra texts for a provider that scores any text. They describe an image at no cost in images."""

_QUALITIES = """red green blue yellow white black dark bright smooth rough striped spotted shiny blurry
tiny huge curved straight broken wooden metal wet dry old round square dense empty tangled
painted furry transparent"""
_THINGS = """dog cat bird fish insect flower tree grass forest field river sea mountain desert city road house
bridge car boat aircraft machine tool chair bottle fruit bread shirt face hand cell stone fabric paper sign
letter number map cloud fire ring line grid wall coin screen toy ball leaf shell bone wire hole stain crack
wheel star cross hook arrow box snake lamp book"""


def probe_texts(count: int) -> list[str]:
    """Each thing with a few qualities, spread so that any first `count` are varied."""
    qualities, things = _QUALITIES.split(), _THINGS.split()
    pairs = (divmod(index, len(things)) for index in range(count))
    return [f"a photo of a {qualities[(7 * n + 4 * lap) % len(qualities)]} {things[n]}." for lap, n in pairs]
