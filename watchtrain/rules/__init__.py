"""From a run's state to findings. Pure: one module for each family of findings."""
