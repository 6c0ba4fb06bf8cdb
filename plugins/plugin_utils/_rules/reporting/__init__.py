"""What people are told: the plan, a policy's status, notifications and the report."""
