"""Finds the variable that holds more memory with every step, and the line that adds to it."""
