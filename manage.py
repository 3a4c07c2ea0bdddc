#!/usr/bin/env python
"""Django's command line for the orders demo. Without DATABASE_URL it uses the embedded PostgreSQL."""

import os
import sys


def main() -> None:
    try:
        from django.core.management import execute_from_command_line

        from orders_demo.environment import ROOT, read_dotenv
    except ImportError as error:
        sys.exit(f"{error}. Run `make install`, and then `.venv/bin/python manage.py`.")
    read_dotenv()
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "orders_demo.settings")
    if not os.environ.get("DATABASE_URL"):
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        wrapper = [sys.executable, "-m", "orders_demo.postgres", "--keep"]
        os.execv(sys.executable, [*wrapper, sys.executable, *sys.argv])
    execute_from_command_line(sys.argv)


if __name__ == "__main__":
    main()
