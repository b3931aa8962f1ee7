"""The administrator's commands, one in each module that has a `main`."""
