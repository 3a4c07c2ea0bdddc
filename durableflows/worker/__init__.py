"""`run_workflow_worker`: a supervisor, and the processes that claim and advance runs."""
