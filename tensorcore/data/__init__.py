"""Data forms: what a solver may ask of a tensor without seeing it."""
