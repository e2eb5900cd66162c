"""Results for others to read: tables for a paper, and one HTML page."""

from tlambda.report.page import html_report
from tlambda.report.tables import export, to_csv, to_latex, to_markdown

__all__ = ["export", "html_report", "to_csv", "to_latex", "to_markdown"]
