"""Every sentence and table that the commands, the dashboard and the job's log share. No I/O."""
