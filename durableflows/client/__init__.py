"""Starting and steering runs, from outside a workflow or from inside one."""
