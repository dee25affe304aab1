"""Other tools' logs, turned into ordinary streams: files, entries, a timeline, then records."""
