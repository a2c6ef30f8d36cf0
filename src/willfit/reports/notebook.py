"""How results display themselves in a notebook, which saves them and so gets no secrets."""

import html
import io
from collections.abc import Callable
from typing import TYPE_CHECKING

from rich.console import Console

from willfit.formats.secrets import masked
from willfit.reports.comparison import print_comparison
from willfit.reports.explanation import print_explanation
from willfit.reports.terminal import print_report

if TYPE_CHECKING:
    from willfit.analysis.comparison import Comparison
    from willfit.analysis.result import Result
    from willfit.logs import Explanation

_WIDTH = 100
# A frame keeps the page's style and script from the notebook's, and the notebook from the page.
_FRAME = (
    '<details><summary style="cursor:pointer">Charts and details</summary>'
    '<iframe title="willfit report" sandbox="allow-scripts" '
    'style="width:100%;height:44em;border:0" srcdoc="{}"></iframe></details>'
)


def result_bundle(result: "Result") -> dict[str, str]:
    from willfit.reports.page import result_page

    page = result_page(result) if result.peak else None
    return _bundle(lambda console: print_report(masked(result), console), page)


def comparison_bundle(comparison: "Comparison") -> dict[str, str]:
    from willfit.reports.page import comparison_page

    page = comparison_page(comparison)
    return _bundle(lambda console: print_comparison(masked(comparison), console), page)


def explanation_bundle(explanation: "Explanation") -> dict[str, str]:
    return _bundle(lambda console: print_explanation(masked(explanation), console), None)


def _bundle(show: Callable[[Console], None], page: str | None) -> dict[str, str]:
    """The text comes first and needs no script, so it survives where a notebook is not trusted."""
    written = io.StringIO()
    show(Console(file=written, width=_WIDTH, color_system=None, force_jupyter=False, markup=False))
    text = written.getvalue()
    first, _, rest = html.escape(text).partition("\n")
    markup = f'<pre style="white-space:pre-wrap"><b>{first}</b>\n{rest}</pre>'
    if page:
        markup += _FRAME.format(html.escape(page))
    return {"text/plain": text, "text/html": markup}
