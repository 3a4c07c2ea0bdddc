"""The Django project that is measured. It runs in processes of its own, in either environment."""
