"""Pages that hold all they show. Jinja escapes every text."""

from base64 import b64encode
from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader


def data_url(data: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{b64encode(data).decode()}"


def embedded(files: Mapping[str, bytes], kind: str = "png") -> dict[str, str]:
    """The images of one kind, by their names."""
    return {name.removesuffix(f".{kind}"): data_url(data, kind) for name, data in files.items() if name.endswith(kind)}


def page(template: str, **values: Any) -> bytes:
    loader = PackageLoader("wd_lightning.reports", "pages")
    return Environment(loader=loader, autoescape=True).get_template(template).render(values).encode(errors="replace")
