"""The public fits: each checks its input, chooses a plan and builds the model."""
