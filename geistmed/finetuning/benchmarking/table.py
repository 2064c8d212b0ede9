"""The benchmark's table in Markdown and CSV, and its plot. They hold no local path."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from geistmed.cards import markdown
from geistmed.data.sheets import Sheet
from geistmed.finetuning.benchmarking.cell import CellResult
from geistmed.outputs import staged_file

MARKDOWN_FILE, CSV_FILE, PLOT_FILE = "table.md", "table.csv", "table.png"
LEGEND = (
    "Scores are in percent: the mean over the seeds, ± their standard deviation. Below each is "
    "its difference from the first model, with the 95% interval over seeds and test documents. "
    "The highest mean is in bold, which does not say that it is higher by more than noise."
)
ONE_SEED = "Where there is only one seed, the interval leaves out the noise of training."
PROFILE_LEGEND = (
    "Fertility (tokens per word), perplexity and speed are those of the model as it was given, on "
    "the task's test texts. Perplexities compare only between models with the same tokenizer."
)

Table = Sequence[Sequence[CellResult]]  # for each task, the result of each model


def short_names(models: Sequence[str]) -> list[str]:
    """Name each model by its Hub id or its folder's name, numbered where those collide."""
    paths = [Path(model).expanduser() for model in models]
    names = [
        path.resolve().name if path.is_dir() else model
        for model, path in zip(models, paths, strict=True)
    ]
    return [
        name if names.count(name) == 1 else f"{name} ({number})"
        for number, name in enumerate(names, 1)
    ]


def score_text(result: CellResult) -> str:
    """Write a cell's mean and spread in percent."""
    if result.mean is None:
        return "failed" if result.errors else ""
    spread = "" if result.std is None else f" ± {100 * result.std:.1f}"
    return f"{100 * result.mean:.1f}{spread}"


def difference_text(result: CellResult) -> str:
    """Write a cell's difference from the first model in points, with its interval."""
    if result.difference is None:
        return ""
    text = f"{100 * result.difference:+.1f}"
    if result.interval:
        low, high = result.interval
        text += f" ({100 * low:+.1f} to {100 * high:+.1f})"
    return text


def _number(value: float | None, pattern: str, factor: float = 1) -> str:
    return "" if value is None else format(factor * value, pattern)


def write_tables(out: Path, table: Table, columns: Sequence[Sequence[str]]) -> None:
    """Write all three files. `columns` has for each task the further scores to show."""
    names = short_names([result.model for result in table[0]])
    with staged_file(out / MARKDOWN_FILE) as stream:
        stream.write(_markdown(table, list(map(markdown.plain, names)), columns))
    with staged_file(out / CSV_FILE) as stream:
        _write_csv(Sheet(stream), table, names, columns)
    picture = _plot(table, names)
    with staged_file(out / PLOT_FILE) as stream:
        stream.buffer.write(picture)


def _markdown(table: Table, names: Sequence[str], columns: Sequence[Sequence[str]]) -> str:
    header = [
        f"{markdown.plain(results[0].task)}<br>{markdown.metric_name(results[0].metric)}"
        for results in table
    ]
    rows = zip(names, *map(_overview_column, table), strict=True)
    has_one_seed = any(len(result.values) == 1 for results in table for result in results)
    parts = [
        "# Benchmark",
        markdown.table(["model", *header], rows),
        f"{LEGEND} {ONE_SEED}" if has_one_seed else LEGEND,
        f"![The scores of each seed, and the differences from the first model]({PLOT_FILE})",
        PROFILE_LEGEND,
    ]
    for results, further in zip(table, columns, strict=True):
        parts += [f"## {markdown.plain(results[0].task)}", _details(results, names, further)]
        parts.append("\n".join(_notes(results, names)))
    return "\n\n".join(filter(None, parts)) + "\n"


def _overview_column(results: Sequence[CellResult]) -> list[str]:
    best = max((result.mean for result in results if result.mean is not None), default=None)
    cells = []
    for result in results:
        score = score_text(result)
        if len(results) > 1 and result.mean is not None and result.mean == best:
            score = f"**{score}**"
        cells.append("<br>".join(filter(None, [score, difference_text(result)])))
    return cells


def _details(results: Sequence[CellResult], names: Sequence[str], further: Sequence[str]) -> str:
    metrics = map(markdown.metric_name, [results[0].metric, *further])
    header = ["model", *metrics, "seeds", "fertility", "perplexity", "documents/s", "training"]
    rows = [
        [
            name,
            score_text(result),
            *(_number(result.scores.get(key), ".1f", 100) for key in further),
            str(len(result.values)),
            _number(result.fertility, ".2f"),
            _number(result.perplexity, ",.1f"),
            _number(result.documents_per_second, ",.1f"),
            "" if result.training_seconds is None else markdown.duration(result.training_seconds),
        ]
        for name, result in zip(names, results, strict=True)
    ]
    return markdown.table(header, rows)


def _notes(results: Sequence[CellResult], names: Sequence[str]) -> list[str]:
    """List each warning once, with the models that it is about. Errors may hold paths."""
    concerned: dict[str, list[str]] = {}
    for name, result in zip(names, results, strict=True):
        for note in [*result.warnings, *(["A run failed."] if result.errors else [])]:
            concerned.setdefault(markdown.plain(note), []).append(name)
    return [
        f"- {note}" if len(models) == len(names) else f"- {', '.join(models)}: {note}"
        for note, models in concerned.items()
    ]


def _write_csv(
    sheet: Sheet, table: Table, names: Sequence[str], columns: Sequence[Sequence[str]]
) -> None:
    further = list(dict.fromkeys(key for keys in columns for key in keys))
    header = ["model", "task", "metric", "seeds", "mean", "std", "difference", "low", "high"]
    profile = ["fertility", "perplexity", "documents_per_second", "training_seconds"]
    sheet.add([*header, *further, *profile, "warnings"])
    for results in table:
        for name, result in zip(names, results, strict=True):
            low, high = result.interval or (None, None)
            figures = [result.mean, result.std, result.difference, low, high]
            figures += [result.scores.get(key) for key in further]
            figures += [getattr(result, key) for key in profile]
            cells = [_number(figure, ".6f") for figure in figures]
            seeds, warnings = str(len(result.values)), " ".join(result.warnings)
            sheet.add([name, result.task, result.metric, seeds, *cells, warnings])


def _plot(table: Table, names: Sequence[str]) -> bytes:
    """Draw a row for each task: the scores on the left, and any differences on the right."""
    # Not pyplot, which would pick a window system and keep the figure for ever.
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    panels, height = min(len(names), 2), len(table) * (0.95 + 0.32 * len(names))
    picture = io.BytesIO()
    with rc_context({"text.parse_math": False, "axes.spines.top": False, "font.size": 9}):
        figure = Figure(figsize=(2 + 3.5 * panels, height), layout="constrained")
        grid = figure.subplots(len(table), panels, squeeze=False, sharey=True)
        for results, row_of_axes in zip(table, grid, strict=True):
            for axes, draw in zip(row_of_axes, (_draw_scores, _draw_differences), strict=False):
                axes.set_yticks(range(len(names)), names)
                axes.set_ylim(len(names) - 0.5, -0.7)
                axes.spines["right"].set_visible(False)
                axes.grid(axis="x", alpha=0.3)
                axes.margins(x=0.1)
                draw(axes, results)
        figure.savefig(picture, format="png", dpi=140, metadata={"Software": None})
    return picture.getvalue()


def _draw_scores(axes: Any, results: Sequence[CellResult]) -> None:
    axes.set_title(results[0].task, loc="left", fontweight="bold")
    axes.set_xlabel(f"{results[0].metric.replace('_', ' ')} in %: each seed, and the mean")
    for row, result in enumerate(results):
        if result.mean is None:
            axes.text(0.5, row, "failed", ha="center", transform=axes.get_yaxis_transform())
            continue
        seeds = [100 * value for value in result.values]
        axes.plot(seeds, [row] * len(seeds), "o", color="tab:blue", alpha=0.35, markersize=5)
        axes.plot(100 * result.mean, row, "|", color="black", markersize=10, markeredgewidth=2)
        _label(axes, f"{100 * result.mean:.1f}", 100 * result.mean, row)


def _draw_differences(axes: Any, results: Sequence[CellResult]) -> None:
    axes.set_xlabel("points over the first model, with 95% interval")
    axes.axvline(0, color="grey", linestyle=":")
    axes.update_datalim([(-1, 0), (1, 0)])  # or equal models would get an absurd scale
    for row, result in enumerate(results):
        if result.difference is not None:
            if result.interval:
                axes.plot([100 * end for end in result.interval], [row, row], color="tab:blue")
            axes.plot(100 * result.difference, row, "o", color="tab:blue", markersize=5)
            _label(axes, f"{100 * result.difference:+.1f}", 100 * result.difference, row)


def _label(axes: Any, text: str, x: float, y: float) -> None:
    axes.annotate(text, (x, y), (0, 7), textcoords="offset points", ha="center", fontsize=8)
