"""Where extracted vectors are kept."""
