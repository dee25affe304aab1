"""What the trainer, the collector and the viewers all need. The standard library only."""
