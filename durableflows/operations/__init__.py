"""What the admin, the REST API and the commands share."""
