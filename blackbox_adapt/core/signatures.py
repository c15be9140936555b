"""Signatures that name the keywords which a function only passes on."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


def passes_keywords_to(target: Callable[..., Any]) -> Callable[[Function], Function]:
    """`help` then shows `target`'s keywords in place of `**options`, and its "Keywords:" section."""

    def decorate(function: Any) -> Any:
        signature = inspect.signature(function)
        own = {name: each for name, each in signature.parameters.items() if each.kind != each.VAR_KEYWORD}
        theirs = inspect.signature(target).parameters.values()
        passed = [each for each in theirs if each.kind == each.KEYWORD_ONLY and each.name not in own]
        function.__signature__ = signature.replace(parameters=[*own.values(), *passed])
        text, (_, heading, keywords) = (
            inspect.getdoc(function) or "",
            (inspect.getdoc(target) or "").partition("Keywords:"),
        )
        function.__doc__ = text + keywords if heading in text else f"{text}\n\n{heading}{keywords}"
        return function

    return decorate
