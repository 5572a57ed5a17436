"""The whole route from data to a checked model, and its report as a web page."""

from .page import write_report
from .route import Analysis, analyze, check

__all__ = ["Analysis", "analyze", "check", "write_report"]
