"""What runs inside the training process. It imports only the standard library, and torch if the user has."""

import time

# As near to the loading of the user's code as can be known. A source file that changed later is not read.
IMPORT_TIME = time.time()
