"""The comparison of all cells, as figures and as a page."""
