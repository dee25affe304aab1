"""How a run ends: by an exception, an exit status, a notebook's cell, or Ray's training function."""
