import sys

from watchtrain.cli.main import main

sys.exit(main())
