"""What the demo reads from its surroundings: the environment, `.env` and its own state folder."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import dotenv
import environ
from django.core.exceptions import ImproperlyConfigured

ROOT = Path(__file__).resolve().parent.parent


def read_dotenv(path: Path = ROOT / ".env") -> None:
    """Add the file's variables to the environment. Those already set win."""
    try:
        dotenv.load_dotenv(path, encoding="utf-8-sig", interpolate=False)
    except ValueError as error:
        raise SystemExit(f"Cannot read {path}: {error}. Save it as UTF-8.") from None


def state_dir() -> Path:
    """Holds the generated secrets, the workers' logs and the embedded database."""
    folder = Path(os.environ.get("DEMO_STATE_DIR") or ROOT / ".demo").absolute()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def secret(name: str) -> str:
    """The environment variable, or else a random value that is made once and kept in the state folder."""
    if given := os.environ.get(name):
        return given
    path = state_dir() / name.lower()
    if not path.exists():
        # Linked into place when whole, so that processes which start together agree on one value.
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
            print(secrets.token_urlsafe(40), file=draft, flush=True)
            os.link(draft.name, path)
    return path.read_text().strip()


def number(name: str, *, default: float, most: float) -> float:
    # Not Env.float, which drops what it cannot read and so takes "10%" for 10.
    text = os.environ.get(name, "").strip() or default
    with suppress(ValueError):
        if 0 <= float(text) <= most:
            return float(text)
    raise ImproperlyConfigured(f"{name} must be a number from 0 to {most}, such as {default}; got {text!r}.")


def database(url: str) -> dict[str, Any]:
    """An entry of DATABASES."""
    if not url.strip().startswith(("postgres://", "postgresql://")):
        raise ImproperlyConfigured(
            "DATABASE_URL must look like postgresql://user:password@host:5432/name. "
            "Without it, `make` and `python manage.py` start an embedded PostgreSQL."
        )
    config: dict[str, Any] = dict(environ.Env.db_url_config(url.strip()))
    options = config.get("OPTIONS", {})
    for key in ("host", "port"):  # a socket is named in the URL's query, where dbshell does not look
        config[key.upper()] = options.pop(key, config[key.upper()])
    return config
