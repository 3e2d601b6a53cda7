"""Everything that `compare` writes beside its runs."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from wd_lightning.config.sources import dump_yaml
from wd_lightning.files import write_files
from wd_lightning.reports import comparison_tables as tabular
from wd_lightning.reports.comparison_figures import comparison_figures
from wd_lightning.reports.page import embedded, page
from wd_lightning.reports.seed_statistics import MIN_SEEDS, ArmRuns
from wd_lightning.reports.style import encodings


def _settings(arm: ArmRuns) -> str:
    """With the world that it was scored in."""
    result = arm.results[0]
    own = result["settings"] if arm.seeded else {"env": result["settings"]["env"]}
    return dump_yaml(own if arm.trained else own | {"scenario": result["scenario"]})


def write_comparison(arms: Sequence[ArmRuns], failures: Mapping[str, str], threshold: float | None, out: Path) -> str:
    """Returns the tables as Markdown."""
    rows, seeds = tabular.figures(arms, threshold), tabular.seed_rows(arms)
    tables, curves = tabular.tables(rows), encodings(comparison_figures(arms))
    report = page(
        "comparison.html",
        tables=tables,
        curves=embedded(curves),
        seeds=seeds,
        failures=failures,
        fixed=[arm.name for arm in arms if arm.results[0]["scenario"]["layout_seed"] is not None],
        min_seeds=MIN_SEEDS,
        arms=[(arm, embedded(arm.pictures), _settings(arm)) for arm in arms],
    )
    texts = {
        "table.csv": tabular.as_csv(rows),
        "seeds.csv": tabular.as_csv(seeds),
        "table.md": "\n\n".join(map(tabular.as_markdown, tables)) + "\n",
        "table.tex": "\n\n".join(map(tabular.as_latex, tables)) + "\n",
    }
    write_files(
        out / "figures", curves | {f"{arm.slug}_{name}": data for arm in arms for name, data in arm.pictures.items()}
    )
    write_files(out, {name: text.encode(errors="replace") for name, text in texts.items()} | {"report.html": report})
    return texts["table.md"]
