"""A run's state, built from its records. Pure: no I/O and no clock."""
