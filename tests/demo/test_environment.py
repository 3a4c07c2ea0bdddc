import os
import stat
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from django.core.exceptions import ImproperlyConfigured

from orders_demo.environment import database, number, read_dotenv, secret


@pytest.fixture(autouse=True)
def empty_environment(tmp_path):
    with mock.patch.dict(os.environ, {"DEMO_STATE_DIR": str(tmp_path / "state")}, clear=True):
        yield


@pytest.mark.parametrize(
    "line",
    [
        "SECRET_KEY=a$bé\n",
        "\ufeffSECRET_KEY=a$bé\r\n",
        "export SECRET_KEY='a$bé'",
        '  SECRET_KEY = "a$bé"  # a comment\n\n',
    ],
)
def test_dotenv_is_read_as_people_save_it(tmp_path, line):
    (tmp_path / ".env").write_bytes(line.encode())
    read_dotenv(tmp_path / ".env")
    assert secret("SECRET_KEY") == "a$bé"


def test_dotenv_in_another_encoding_names_the_cause(tmp_path):
    (tmp_path / ".env").write_text("DEBUG=true", encoding="utf-16")
    with pytest.raises(SystemExit, match="Save it as UTF-8"):
        read_dotenv(tmp_path / ".env")


def test_a_generated_secret_is_private_and_made_once(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        (value,) = set(pool.map(secret, ["SECRET_KEY"] * 8))
    assert len(value) >= 50
    assert stat.S_IMODE((tmp_path / "state/secret_key").stat().st_mode) == 0o600


@pytest.mark.parametrize("text", ["10%", "2", "-0.1", "nan", "0,1"])
def test_a_bad_number_is_refused_by_name(text):
    os.environ["RATE"] = text
    with pytest.raises(ImproperlyConfigured, match="RATE must be a number from 0 to 1"):
        number("RATE", default=0.1, most=1)


def test_database_urls():
    config = database("postgresql://shop:p%40ss@/orders?host=/run/postgresql")
    assert [config[key] for key in ("PASSWORD", "HOST", "NAME")] == ["p@ss", "/run/postgresql", "orders"]
    with pytest.raises(ImproperlyConfigured, match="must look like postgresql://"):
        database("sqlite:///orders.db")
