# The orders demo: `docker compose up --build`, then http://127.0.0.1:8000/.
# The `prepare` service prints the admin's generated password: `docker compose logs prepare`.
name: orders-demo

x-demo: &demo
  build: .
  init: true
  environment:
    DATABASE_URL: postgresql://postgres@/orders?host=/var/run/postgresql
    ALLOWED_HOSTS: localhost,127.0.0.1,web
    WEBHOOK_URL: http://web:8000/accountant/
  volumes:
    - socket:/var/run/postgresql
    - state:/state

x-service: &service
  <<: *demo
  restart: unless-stopped
  stop_grace_period: 40s  # a worker gives its steps 30 s to end
  depends_on:
    prepare:
      condition: service_completed_successfully

services:
  postgres:
    image: postgres:17
    # It has no network, only a socket shared with the demo's containers, and so needs no password.
    network_mode: none
    restart: unless-stopped
    environment:
      POSTGRES_DB: orders
      POSTGRES_HOST_AUTH_METHOD: trust
    volumes:
      - data:/var/lib/postgresql/data
      - socket:/var/run/postgresql
    healthcheck:
      # Over TCP, because the image's first, temporary server already answers on the socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]
      interval: 2s
      retries: 30

  prepare:
    <<: *demo
    command: [python, manage.py, prepare_demo]
    depends_on:
      postgres:
        condition: service_healthy

  web:
    <<: *service
    ports:
      - 127.0.0.1:${PORT:-8000}:8000

  order-worker:
    <<: *service
    command: [python, manage.py, run_workflow_worker, --queues, "orders,default"]

  payment-worker:
    <<: *service
    command: [python, manage.py, run_workflow_worker, --queues, payments]

  shipping-worker:
    <<: *service
    command: [python, manage.py, run_workflow_worker, --queues, shipping]

volumes:
  data:
  socket:
  state:
