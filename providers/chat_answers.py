"""Putting classes to a chat model as a question, and telling its answer from anything else that it says."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, takewhile
from string import ascii_uppercase
from typing import Any

from blackbox_adapt.errors import ProviderError, UsageError

#: What a model may put around a letter or a number.
_TRIMMINGS = " \n.()*"
_LEAD_IN = r"[\s(*]*(?i:(?:the )?answer(?: is)?[\s:(*]+)?"
#: Words that may surround a class's name without changing what is said.
_FILLER = "a an answer appears be class image is it its like looks of photo picture s shows that the this to"
#: This many digits among the likely tokens, and no longer number, show a tokenizer that splits numbers.
_MOST_DIGITS = 7
_BY_NAME = "Pass -o logprobs=false to have the model write out the class instead."


class NoAnswer(ProviderError):
    """The model said something else. The message says what to do about it, if anything."""


class MultipleChoice:
    """Each text is listed under a letter or number, whose log probability is its score."""

    #: Enough to tell the choice "I" from the start of "I cannot".
    tokens = 16

    def __init__(self, texts: Sequence[str]) -> None:
        self._numbered = len(texts) > len(ascii_uppercase)
        marks = map(str, range(1, len(texts) + 1)) if self._numbered else ascii_uppercase
        self._choices = dict(zip(marks, texts, strict=False))

    def prompt(self, question: str) -> str:
        listed = [f"{mark}. {text}" for mark, text in self._choices.items()]
        kind = "number" if self._numbered else "letter"
        return "\n".join([question, *listed, f"Answer with the {kind} alone."])

    def read(self, choice: dict[str, Any]) -> dict[str, float]:
        """Log probabilities, with `A`, ` A` and `(A` merged. The mass left over is a signal, so it stays."""
        tokens = (choice.get("logprobs") or {}).get("content")
        if not tokens:
            raise NoAnswer(f"Not every model gives log probabilities. {_BY_NAME}")
        # Unlike the tokens, the message holds neither an end mark nor the reasoning.
        text = (choice.get("message") or {}).get("content") or "".join(token["token"] for token in tokens)
        written = self._written(text, choice.get("finish_reason"))
        first = _after_lead_in(tokens)
        if not written.startswith(first["token"].strip(_TRIMMINGS)):
            raise NoAnswer
        mass: defaultdict[str, float] = defaultdict(float)
        for token in first["top_logprobs"]:
            mass[token["token"].strip(_TRIMMINGS)] += math.exp(token["logprob"])
        # -9999, which stands for "very unlikely", comes to zero and is left unknown.
        marks = {mark: total for mark, total in mass.items() if mark in self._choices and total != 0}
        if self._numbered:
            marks = _whole_numbers(marks, written, [token["token"] for token in tokens])
        if written not in marks:
            raise NoAnswer(f"Its answer is not among the tokens that it scored. {_BY_NAME}")
        # A sampled answer says nothing of how a likelier "I" or "A" would have gone on.
        if (best := max(marks, key=marks.__getitem__)) in "AI" and marks[best] > marks[written]:
            raise NoAnswer("It did not write its likeliest token. Let the request's temperature be 0.")
        return {self._choices[mark]: math.log(total) for mark, total in marks.items()}

    def _written(self, text: str, finish_reason: str | None) -> str:
        """The choice that `text` is, as in "B", "Answer: B" or "B. a dog"."""
        found = re.match(_LEAD_IN + r"(\w+)\** *(?:$|[\n):]|\.(?!\w))", text)
        if not found or found[1] not in self._choices or (text.strip(), finish_reason) == ("I", "length"):
            raise NoAnswer
        return found[1]


def _after_lead_in(tokens: list[dict[str, Any]]) -> dict[str, Any]:
    texts = [token["token"] for token in tokens]
    start = len(re.findall(f"^{_LEAD_IN}", "".join(texts))[0])
    for token, end in zip(tokens, accumulate(map(len, texts)), strict=True):
        if end > start:
            return token
    raise NoAnswer


def _whole_numbers(marks: dict[str, float], written: str, tokens: list[str]) -> dict[str, float]:
    """Where each digit is a token, the chance of "2" is also that of 20 to 29."""
    advice = f"Its tokenizer splits numbers, so it can score 26 classes at most. {_BY_NAME}"
    if not any(written in token for token in tokens):
        raise UsageError(f"The model wrote {written} as the tokens {tokens}. {advice}")
    if any(len(mark) > 1 for mark in marks):
        return marks
    if len(marks) >= _MOST_DIGITS:
        raise NoAnswer(advice)
    return {mark: total for mark, total in marks.items() if mark == written}


class ByName:
    """The texts are listed, and the model writes one out. The part that sets it apart is enough."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._texts = texts
        # A token is at least a byte, so the longest text always fits.
        self.tokens = 16 + max(len(text.encode()) for text in texts)
        words = [_words(text) for text in texts]
        shortest = min(map(len, words))
        start = min(_shared(words), max(0, shortest - 1))
        end = min(_shared([each[::-1] for each in words]), max(0, shortest - 1 - start))
        self._names = [each[start : len(each) - end] for each in words]
        self._filler = {*_FILLER.split(), *words[0][:start], *words[0][len(words[0]) - end :]}

    def prompt(self, question: str) -> str:
        listed = [f"- {text}" for text in self._texts]
        return "\n".join([question, *listed, "Answer with one of them as it is written, and nothing else."])

    def read(self, choice: dict[str, Any]) -> str:
        """Finding a name is not enough: "I cannot tell if it is a cat" holds one too."""
        said = (choice["message"].get("content") or "").rpartition("</think>")[2].strip().removeprefix("- ")
        if said in self._texts:
            return said
        if len(whole := [text for text in self._texts if _words(text) == _words(said)]) == 1:
            return whole[0]
        # An explanation may follow the answer, unless it brings in another class.
        for part in (said, re.split(r"\n|(?<=\w)[.!]\s", said)[0]):
            words = _words(part)
            named = [index for index, name in enumerate(self._names) if self._says(words, name)]
            longest = [index for index in named if not self._within_another(index, named)]
            rest = _words(said)[len(words) :]
            if len(longest) == 1 and not any(
                _places(rest, name) for index, name in enumerate(self._names) if index not in named
            ):
                return self._texts[longest[0]]
        raise NoAnswer

    def _says(self, words: list[str], name: list[str]) -> bool:
        return any(
            self._filler.issuperset(words[:at] + words[at + len(name) :]) for at in _places(words, name)
        )

    def _within_another(self, index: int, named: list[int]) -> bool:
        name = self._names[index]
        return any(self._names[other] != name and _places(self._names[other], name) for other in named)


def _words(text: str) -> list[str]:
    """Signs count as words, since they are all that tells A+ from A-."""
    return re.findall(r"""\w+|[^\w\s.,:;!"'`*()“”’。]""", text.casefold().replace("_", " "))  # noqa: RUF001


def _shared(lists: list[list[str]]) -> int:
    """How many words they all begin with."""
    return len(list(takewhile(lambda column: len(set(column)) == 1, zip(*lists, strict=False))))


def _places(words: list[str], name: list[str]) -> list[int]:
    return [at for at in range(len(words)) if name and words[at : at + len(name)] == name]
