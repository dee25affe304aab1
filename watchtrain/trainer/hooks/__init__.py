"""Follows a training loop that does not call the API, by hooking torch and the libraries around it.

`standby` waits for a script to begin training, and `attachment` puts the hooks in place. They report
to `loop`, which tells training from validation, and to `updates`, which ends steps.
"""
