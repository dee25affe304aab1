"""What runs inside the training process. It imports only the standard library, and torch if the user has."""
