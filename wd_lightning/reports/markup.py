"""Tables as Markdown and as LaTeX. Names stay text in each."""

import re

from tabulate import tabulate

from wd_lightning.reports.words import Cells

LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"^": r"\^{}", "~": r"\textasciitilde{}", "\\": r"\textbackslash{}", "²": r"\textsuperscript{2}"}
    | {"<": r"\ensuremath{<}", ">": r"\ensuremath{>}", "[": "{[}", "*": "{*}", "|": r"\textbar{}"}
)
"""After a row's end, a [ or * would be read as its option; a | is a dash in the default font encoding."""


def as_markdown(table: Cells) -> str:
    """Return a table as GitHub's Markdown, with its special characters escaped."""
    escaped = [
        [re.sub(r"[\\`*<>|&$!]|\](?=\()|(?<![^\W_])_", r"\\\g<0>", " ".join(text.split())) for text in row]
        for row in table
    ]
    return tabulate(escaped[1:], escaped[0], "github", disable_numparse=True)


def as_latex(*tables: Cells) -> str:
    """Return each table as a LaTeX tabular, with its special characters escaped."""
    escaped = [[[" ".join(text.split()).translate(LATEX) for text in row] for row in table] for table in tables]
    return "\n\n".join(tabulate(body, header, "latex_raw", disable_numparse=True) for header, *body in escaped) + "\n"
