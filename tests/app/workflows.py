"""A spawned worker learns its workflows by importing the test module that started it."""

import os
from importlib import import_module

for module in filter(None, os.environ.get("DURABLEFLOWS_TEST_MODULES", "").split(",")):
    import_module(module)
