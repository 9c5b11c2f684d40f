"""Where extracted vectors are kept, and how they get there."""
