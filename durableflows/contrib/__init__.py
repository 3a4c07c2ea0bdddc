"""Optional parts: handlers, backends and middleware that a project switches on in its settings."""
