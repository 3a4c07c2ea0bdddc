"""A seeded, bounded soak of the orders demo under faults: `make chaos`."""
