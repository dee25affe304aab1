"""Finding runs and reading them: files, sockets, SSH and other tools' logs."""
