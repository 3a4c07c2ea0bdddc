# The orders demo: one image for the site and for the workers.
FROM python:3.13-slim

ENV PYTHONUNBUFFERED=1 DEMO_STATE_DIR=/state
RUN useradd --create-home demo && install --directory --owner=demo --mode=700 /state

WORKDIR /app
COPY . .
RUN pip install --no-cache-dir -r requirements.txt

USER demo
EXPOSE 8000
CMD ["gunicorn", "orders_demo.wsgi", "--bind=0.0.0.0:8000", "--workers=2", "--threads=8", "--no-control-socket"]
