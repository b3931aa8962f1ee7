"""What should run where: jobs, hosts, placement, accounting, events."""
