"""Rendering a report as one self-contained HTML file, and each of its figures as a PDF."""

import base64
import io
import warnings
from collections.abc import Mapping
from typing import Literal

import jinja2
import matplotlib
from matplotlib.figure import Figure

from jetray.report.formatting import format_number
from jetray.report.style import STYLE


def render_page(
    template_name: str, figures: Mapping[str, Figure], **variables: object
) -> dict[str, bytes]:
    """Return the contents of report.html and of figures/<name>.pdf, by path.

    In addition to `variables`, the template receives `images`: each figure as a base64 SVG.
    """
    files = {}
    images = {}
    with matplotlib.rc_context(STYLE):
        for name, figure in figures.items():
            files[f"figures/{name}.pdf"] = _encode_figure(figure, "pdf")
            images[name] = base64.b64encode(_encode_figure(figure, "svg")).decode()
    files["report.html"] = render_template(template_name, images=images, **variables).encode()
    return files


def render_template(template_name: str, **variables: object) -> str:
    """Render a file of report/templates. Values are escaped, and an undefined name raises."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jetray.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["number"] = format_number
    environment.filters["count"] = "{:,}".format
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.get_template(template_name).render(**variables)


def _encode_figure(figure: Figure, file_format: Literal["pdf", "svg"]) -> bytes:
    """Return the file's contents. It has no timestamp, so equal figures give equal bytes."""
    date_key = "CreationDate" if file_format == "pdf" else "Date"
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # A user's label may have characters that the font lacks. They are rendered as boxes.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(buffer, format=file_format, metadata={date_key: None})
    return buffer.getvalue()
