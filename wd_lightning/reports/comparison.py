"""Everything that `compare` writes beside its runs."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader

from wd_lightning.config.sources import dump_yaml
from wd_lightning.files import write_files
from wd_lightning.reports import comparison_tables as tabular
from wd_lightning.reports.comparison_figures import comparison_figures
from wd_lightning.reports.seed_statistics import MIN_SEEDS, ArmRuns
from wd_lightning.reports.style import encodings


def _embedded(files: Mapping[str, bytes]) -> dict[str, str]:
    return {
        name.removesuffix(".png"): b64encode(data).decode() for name, data in files.items() if name.endswith(".png")
    }


def write_comparison(arms: Sequence[ArmRuns], failures: Mapping[str, str], threshold: float | None, out: Path) -> str:
    """Returns the tables as Markdown."""
    rows, seeds = tabular.figures(arms, threshold), tabular.seed_rows(arms)
    tables, curves = tabular.tables(rows), encodings(comparison_figures(arms))
    template = Environment(loader=PackageLoader("wd_lightning.reports", "."), autoescape=True).get_template(
        "report.html"
    )
    page = template.render(
        tables=tables,
        curves=_embedded(curves),
        seeds=seeds,
        failures=failures,
        fixed=[arm.name for arm in arms if arm.results[0]["settings"]["scenario"]["layout_seed"] is not None],
        min_seeds=MIN_SEEDS,
        arms=[(arm, _embedded(arm.pictures), dump_yaml(arm.results[0]["settings"])) for arm in arms],
    )
    texts = {
        "table.csv": tabular.as_csv(rows),
        "seeds.csv": tabular.as_csv(seeds),
        "table.md": "\n\n".join(map(tabular.as_markdown, tables)) + "\n",
        "table.tex": "\n\n".join(map(tabular.as_latex, tables)) + "\n",
        "report.html": page,
    }
    write_files(
        out / "figures", curves | {f"{arm.slug}_{name}": data for arm in arms for name, data in arm.pictures.items()}
    )
    write_files(out, {name: text.encode() for name, text in texts.items()})
    return texts["table.md"]
