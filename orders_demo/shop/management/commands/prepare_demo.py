from typing import Any

from django.contrib.auth.models import User
from django.core.management import BaseCommand, CommandError, call_command
from django.db import OperationalError, connection

from orders_demo.environment import secret
from orders_demo.shop.services import stock_catalogue


def prepare_database() -> None:
    try:
        connection.ensure_connection()
    except OperationalError as error:
        raise CommandError(
            f"Cannot connect to DATABASE_URL. Mend it, or unset it to use the embedded database.\n{error}"
        ) from None
    call_command("migrate", verbosity=0)
    stock_catalogue()


class Command(BaseCommand):
    help = "Migrate, stock the shop, create the user `admin`, and print how to log in."

    def handle(self, *args: Any, **options: Any) -> None:
        prepare_database()
        password = secret("ADMIN_PASSWORD")
        user = User.objects.filter(username="admin").first() or User.objects.create_superuser(
            "admin", password=password
        )
        if user.check_password(password):
            self.stdout.write(f"Log in as admin, with the password {password}")
        else:
            self.stdout.write("Log in as admin. If you lost the password: manage.py changepassword admin")
