"""Recognising what a service says about itself, where it uses no status code to say it."""

import re

# Phrases that no class is called.
_NOT_NOW = re.compile(
    r"\b(is|are|still|currently|being|now) "
    r"(loading|loaded|starting|warming|initiali[sz]|unavailable|busy|down\b)"
    r"|\b(try again|please (wait|retry)|retry (later|in|after)|not (yet )?(ready|loaded|available)"
    r"|(warming|starting) up|loading (the )?model|model loading|rate limit|too many requests|timed out"
    r"|gateway time|bad gateway|(server|service|model) (busy|overloaded)|(service|temporarily) unavailable"
    r"|(internal|server) error|under maintenance)"
    r"|^(loading|initiali[sz]ing)\W*$",
    re.IGNORECASE,
)
_COMPLAINT = re.compile(
    r"^(error|exception):|\b(invalid (api )?key|quota exceeded|access denied)", re.IGNORECASE
)
_THROTTLED = re.compile(r"throttl|rate.?limit|too.?many.?requests|resource.?exhausted|\b429\b", re.IGNORECASE)
_PASSING = re.compile(
    r"busy|overload|time.?out|deadline|unavailable|temporar|loading|internal|\b50[0234]\b", re.IGNORECASE
)


def says_not_now(text: str) -> bool:
    """Whether `text`, which may be a label, is a service saying that it cannot answer yet."""
    return bool(_NOT_NOW.search(text))


def is_complaint(text: str) -> bool:
    """Whether `text`, which may be a label, is an error message."""
    return bool(_COMPLAINT.search(text))


def passing_status(error: str) -> int | None:
    """For text that is known to be an error: 429 or 503 if it is one that passes."""
    if _THROTTLED.search(error):
        return 429
    return 503 if says_not_now(error) or _PASSING.search(error) else None
