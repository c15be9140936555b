import inspect
import pydoc

from blackbox_adapt import fit, plan_fit


def test_help_on_fit_shows_and_explains_every_keyword():
    page = pydoc.plain(pydoc.render_doc(fit))
    keywords = [
        each for each in inspect.signature(plan_fit).parameters.values() if each.kind == each.KEYWORD_ONLY
    ]
    assert "shots: 'int | None' = None" in page and "**options" not in page
    for keyword in keywords:
        assert str(keyword) in page
        assert f"    {keyword.name}: " in fit.__doc__, "Describe it in the docstring of plan_fit."
