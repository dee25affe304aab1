"""Works out a run's length from snapshots of its loops and from their source."""
