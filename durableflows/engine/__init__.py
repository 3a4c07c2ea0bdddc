"""Advances one run. It knows no worker: what it needs from one is the `Host`."""
