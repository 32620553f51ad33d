"""An LLM API gateway: four wire formats, any vendor, prepaid credit."""

import sys

from gateway import compat

compat.install(sys.modules[__name__])
