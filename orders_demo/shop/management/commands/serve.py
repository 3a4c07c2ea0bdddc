import socket
import time
from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser, call_command

from orders_demo.processes import HOST, WORKER, exit_on_stop_signals, running, website


class Command(BaseCommand):
    help = "Run the shop, its admin and a worker on this machine only, until Ctrl-C."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--port", type=int, default=8000)

    def handle(self, *args: Any, port: int, **options: Any) -> None:
        exit_on_stop_signals()
        try:
            socket.create_server((HOST, port)).close()
        except (OSError, OverflowError) as error:
            raise CommandError(f"Cannot use port {port} ({error}). Try: make serve PORT=8001") from None
        call_command("prepare_demo")
        with website(port) as web, running(*WORKER) as worker:
            self.stdout.write(f"Shop:  http://{HOST}:{port}/\nAdmin: http://{HOST}:{port}/admin/")
            self.stdout.write("Ctrl-C stops everything.")
            self.stdout.flush()
            while web.poll() is None and worker.poll() is None:
                time.sleep(0.2)
            raise CommandError(f"The {'worker' if web.returncode is None else 'web server'} stopped.")
