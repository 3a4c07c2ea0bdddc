"""The table that the steps of every engine write to, and that the figures come from."""
