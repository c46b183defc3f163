"""Counts by status, for the demo."""

from stoker.summaries import counts_by

__all__ = ["counts_by"]
