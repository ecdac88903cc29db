"""The page and the terminal summary of any study, drawn from its results.json alone."""

from capsnet.report.page import render_page, write_report
from capsnet.report.results import FORMAT_VERSION, Results, png_uri
from capsnet.report.terminal import render_text

__all__ = ["FORMAT_VERSION", "Results", "png_uri", "render_page", "render_text", "write_report"]
