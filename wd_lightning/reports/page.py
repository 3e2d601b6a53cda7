"""Pages that hold all they show. Jinja escapes every text."""

from base64 import b64decode, b64encode
from collections.abc import Mapping
from io import BytesIO
from typing import Any

from jinja2 import Environment, PackageLoader
from PIL import Image

WIDE_PIXELS = 1000


def data_url(data: bytes, kind: str = "png") -> str:
    """Return an image as a URL that holds its bytes, so that a page needs no other file."""
    return f"data:image/{kind};base64,{b64encode(data).decode()}"


def embedded(files: Mapping[str, bytes], kind: str = "png") -> dict[str, str]:
    """Return a data URL for each file of one `kind`, by its name without the suffix."""
    return {name.removesuffix(f".{kind}"): data_url(data, kind) for name, data in files.items() if name.endswith(kind)}


def _is_wide(url: str) -> bool:
    """Whether the picture in a data URL is wider than one column of a paper."""
    return Image.open(BytesIO(b64decode(url.partition(",")[2]))).width > WIDE_PIXELS


def page(template: str, **values: Any) -> bytes:
    """Fill a template from reports/pages with the `values`, and return its HTML."""
    loader = PackageLoader("wd_lightning.reports", "pages")
    templates = Environment(loader=loader, autoescape=True)
    templates.tests["wide"] = _is_wide
    return templates.get_template(template).render(values).encode(errors="replace")
