"""A result's view in a notebook."""

from html import escape

from coexdbscan.analysis.overview import clusters_html, facts, windows_html
from coexdbscan.store.result import StoredResult

_MOST_WINDOWS = 20
_MOST_CLUSTERS = 10


def result_html(result: StoredResult) -> str:
    """Reads the manifest, the catalog and the cluster table, and no observation."""
    left = 'style="text-align: left"'
    rows = "".join(
        f"<tr><th {left}>{heading}</th><td {left}>{escape(text)}</td></tr>"
        for heading, text in facts(result).items()
    )
    folds = {"Largest clusters": clusters_html(result, _MOST_CLUSTERS)}
    if len(result.records) > 1:
        folds["Windows"] = windows_html(result, _MOST_WINDOWS)
    details = "".join(
        f'<details><summary>{heading}</summary><div style="overflow-x: auto; white-space: nowrap">'
        f"{table}</div></details>"
        for heading, table in folds.items()
    )
    name = escape(str(result.root))
    return f"<div><b>Result</b> <code>{name}</code><table>{rows}</table>{details}</div>"
