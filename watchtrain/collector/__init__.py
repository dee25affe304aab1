"""The process beside the trainers: it stores the run, reads the hardware, runs rules and serves viewers."""
