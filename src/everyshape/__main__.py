import sys

from everyshape.cli import main

sys.exit(main())
