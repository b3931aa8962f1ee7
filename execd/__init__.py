"""One host: admit work, reconcile with the master, recover, relay streams."""
