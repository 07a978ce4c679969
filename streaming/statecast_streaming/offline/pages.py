"""Renders the self-contained HTML pages of `templates/`."""

import base64

from jinja2 import Environment, PackageLoader, StrictUndefined


def render_page(template_name: str, **variables: object) -> bytes:
    """Return the page in UTF-8. All text in `variables` is escaped."""
    environment = Environment(
        loader=PackageLoader("statecast_streaming.offline"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["format_time"] = _format_time
    environment.filters["format_percent"] = "{:.0%}".format
    environment.filters["format_jpeg_url"] = _format_jpeg_url
    return environment.get_template(f"{template_name}.html.jinja").render(variables).encode(errors="replace")


def _format_time(total_seconds: float) -> str:
    """Return `M:SS`, with tenths of a second unless they are zero."""
    minutes, seconds = divmod(round(total_seconds, 1), 60)
    return f"{minutes:.0f}:{seconds:04.1f}".removesuffix(".0")


def _format_jpeg_url(jpeg: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
