"""The readable SQL functions, of which the latest migration holds a frozen copy."""

from pathlib import Path


def current_sql() -> str:
    files = sorted(Path(__file__).with_name("sql").glob("*.sql"))
    return "\n".join(file.read_text(encoding="utf-8") for file in files)
