"""A result at a glance: the facts and tables of its report and of its view in a notebook."""

from collections import Counter

import pandas as pd

from coexdbscan.pipeline.catalog.mixing import old_values_text
from coexdbscan.store.result import StoredResult
from coexdbscan.text import counted, start_text


def window_name(result: StoredResult, start: int) -> str:
    length = result.manifest.job["window"]
    if not length:
        return "all input"
    when = start_text(start, "%Y-%m-%d %H:%M:%S").removesuffix(":00")
    return f"{when} {'solar' if 'solar' in length else 'UTC'}"


def largest_clusters(result: StoredResult, count: int) -> pd.DataFrame:
    """The rows of `clusters()` for the `count` largest, largest first, in bounded memory."""
    best = None
    for chunk in result.cluster_chunks():
        if best is not None and (best["size"] >= chunk["size"].max()).sum() == count:
            continue
        both = pd.concat([best, chunk.nlargest(count, "size")], ignore_index=True)
        best = both.sort_values("size", ascending=False, kind="stable").head(count)
    return result.clusters() if best is None else best.reset_index(drop=True)


def drops(result: StoredResult) -> Counter[str]:
    """How many observations of the result's granules were dropped, by reason."""
    counts = result.granules.drop(columns=["name", "kept", "dropped"], errors="ignore")
    return Counter({str(reason): int(count) for reason, count in counts.sum().items()})


def facts(result: StoredResult) -> dict[str, str]:
    """Plain text, by heading."""
    records, manifest = result.records, result.manifest
    total = {
        name: sum(getattr(record, name) for record in records)
        for name in (
            "observations",
            "clustered",
            "set_aside",
            "clusters",
            "noise",
            "tiles",
            "joins",
        )
    }
    windows, partial = f"{len(records):,}", manifest.partial_windows()
    if records and manifest.job["window"]:
        ends = dict.fromkeys(window_name(result, records[k].start) for k in (0, -1))
        windows += f" of {manifest.job['window']}, starting {' to '.join(ends)}"
    found = {
        "Observations": f"{total['observations']:,} kept, {drops(result).total():,} dropped, "
        f"from {counted(len(result.granules), 'granule')}",
        "Windows": windows,
        "Clusters": f"{total['clusters']:,}" + _selected_from(result),
        "Noise": f"{total['noise']:,} ({total['noise'] / max(total['clustered'], 1):.1%})",
        "Set aside": f"{total['set_aside']:,}, which leaves {total['clustered']:,} to cluster"
        * bool(total["set_aside"]),
        "Tiles": f"{total['tiles']:,}, with {counted(total['joins'], 'piece')} joined",
        "Clustering": _settings(manifest.job["clustering"]),
        "Columns": ", ".join(manifest.columns),
        "Incomplete": f"{counted(len(manifest.pending), 'window')} absent or out of date"
        * bool(manifest.pending),
        "Partial": f"{counted(len(partial), 'window')} without a forgotten, lost or skipped granule"
        * bool(partial),
        "Skipped": counted(len(manifest.skipped), "unreadable granule") * bool(manifest.skipped),
        "Old values": old_values_text(result.catalog.values()),
        "Updated": f"{manifest.updated} by coexdbscan {manifest.versions['coexdbscan']}",
    }
    return {heading: text for heading, text in found.items() if text}


def _selected_from(result: StoredResult) -> str:
    stored = sum(kept.stored for kept in result.selection.values())
    return f" selected from {stored:,}" if result.selection else ""


def _settings(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_settings, value))
    if not isinstance(value, dict):
        return str(value)
    given = {key: each for key, each in value.items() if each not in (None, {}, [])}
    kind = given.pop("type", None)
    text = ", ".join(f"{key} = {_settings(each)}" for key, each in given.items())
    return f"{kind}({text})" if kind else text


def table_html(table: pd.DataFrame, most: int | None = None) -> str:
    """pandas escapes both cells and headings."""
    formats = dict.fromkeys(table.select_dtypes("integer").columns, "{:,}".format)
    return table.to_html(
        index=False, border=0, max_rows=most, formatters=formats, float_format="{:.5g}".format
    )


def clusters_html(result: StoredResult, count: int) -> str:
    table = largest_clusters(result, count).dropna(axis="columns", how="all")
    if table.empty:
        return "<p>There are no clusters.</p>"
    for name in table.select_dtypes("datetime").columns:
        table[name] = table[name].dt.strftime("%Y-%m-%d %H:%M")
    return table_html(table if len(result.records) > 1 else table.drop(columns="window"))


def windows_html(result: StoredResult, most: int | None = None) -> str:
    table = result.windows[["observations", "clusters", "noise", "tiles", "revision", "written"]]
    aside = [record.set_aside for record in result.records]
    if any(aside):
        table.insert(1, "set aside", aside)
    table.insert(0, "window", [window_name(result, record.start) for record in result.records])
    return table_html(table, most)
