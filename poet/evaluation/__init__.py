"""Metrics, statistics, the comparison report and people's ratings."""
