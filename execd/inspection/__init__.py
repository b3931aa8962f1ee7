"""Lets people see and end what runs on this host, at no risk to execd's loop."""
