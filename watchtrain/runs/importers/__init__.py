"""Other tools' logs, turned into ordinary streams: from files to entries, to timed steps, to records."""
