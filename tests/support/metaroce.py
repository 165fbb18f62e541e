"""Makes `import metaroce` load tools/, which is installed under that name."""

import importlib.util
import sys
from pathlib import Path

spec = importlib.util.spec_from_file_location(__name__, Path(__file__).parents[2] / "tools/__init__.py")
sys.modules[__name__] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[__name__])
