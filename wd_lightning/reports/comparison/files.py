"""Everything that `compare` writes beside its runs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from wd_lightning.config.sources import dump_yaml
from wd_lightning.reports.comparison import tables as tabular
from wd_lightning.reports.comparison.figures import comparison_figures
from wd_lightning.reports.comparison.seed_statistics import MIN_SEEDS, ArmRuns
from wd_lightning.reports.comparison.worlds import worlds_of
from wd_lightning.reports.glossary import explained
from wd_lightning.reports.markup import as_latex, as_markdown
from wd_lightning.reports.page import embedded, page
from wd_lightning.reports.style import encodings
from wd_lightning.reports.words import gap_in_words


def _settings(arm: ArmRuns) -> str:
    """Return an arm's settings as YAML, with the world that it was scored in."""
    result = arm.results[0]
    own = result["settings"] if arm.seeded else {"env": result["settings"]["env"]}
    return dump_yaml(own if arm.trained else own | {"scenario": result["scenario"]})


def warnings_of(arms: Sequence[ArmRuns]) -> list[str]:
    """Return each warning that training or scoring gave, once, after the names of the arms that it concerns."""
    concerned = defaultdict(list)
    for arm in arms:
        for message in dict.fromkeys(text for result in arm.results for text in result.get("warnings", ())):
            concerned[message].append(arm.name)
    return [f"{', '.join(names)}: {message}" for message, names in concerned.items()]


def comparison_files(
    arms: Sequence[ArmRuns], failures: Mapping[str, str], threshold: float | None, notes: Sequence[str]
) -> dict[str, bytes]:
    """Return the report, the tables and the figures, by their file names.

    Args:
        arms: Those with a run that finished.
        failures: What went wrong, by the run's name.
        threshold: The score up to which training episodes are counted.
        notes: Warnings, which the report shows beneath its tables.
    """
    rows, seeds, worlds = tabular.arm_rows(arms, threshold), tabular.seed_rows(arms), worlds_of(arms)
    tables, curves = tabular.tables(arms, rows), encodings(comparison_figures(arms))
    if worlds:
        rows, seeds = tabular.rows_with_worlds(rows, worlds), tabular.rows_with_worlds(seeds, worlds)
        tables = tabular.tables_with_worlds(tables, worlds)
    tables += tabular.info_tables(arms)
    summaries = [arm.results[0]["evaluation"] for arm in arms]
    gaps = dict.fromkeys(gap_in_words(summary) for summary in summaries if "gap_closed" in summary)
    report = page(
        "comparison.html",
        names=list(dict.fromkeys(arm.sweep.arm if arm.sweep else arm.name for arm in arms)),
        swept=arms[0].sweep and arms[0].sweep.setting,
        episodes=sorted({summary["episodes"] for summary in summaries}),
        tables=explained(tables, ", or ".join(gaps)),
        leaders=tabular.leaders(rows),
        links=["table.csv", "seeds.csv", "table.md", "table.tex"],
        curves=embedded(curves),
        seeds=tabular.seed_table(seeds, worlds),
        failures=failures,
        notes=notes,
        worlds=worlds,
        fixed=[arm.name for arm in arms if arm.results[0]["scenario"]["layout_seed"] is not None],
        over_seeds=any(arm.trained or len(arm.results) > 1 for arm in arms),
        over_episodes=any(not arm.trained and len(arm.results) == 1 for arm in arms),
        min_seeds=MIN_SEEDS,
        arms=[(arm, embedded(arm.pictures), _settings(arm)) for arm in arms],
    )
    texts = {
        "table.csv": tabular.as_csv(rows),
        "seeds.csv": tabular.as_csv(seeds),
        "table.md": "\n\n".join(map(as_markdown, tables)) + "\n",
        "table.tex": as_latex(*tables),
    }
    figures = curves | {f"{arm.slug}_{name}": data for arm in arms for name, data in arm.pictures.items()}
    files = {f"figures/{name}": data for name, data in figures.items()}
    return files | {name: text.encode(errors="replace") for name, text in texts.items()} | {"report.html": report}
