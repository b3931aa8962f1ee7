"""Every record that crosses a socket or is stored, one module per link."""
