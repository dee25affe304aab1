"""Takes rows and records to the collector, and starts the collector if there is none."""
