"""One module for each of the dashboard's tabs."""
