"""The master's settings in Grid Engine's terms. Slow to import, so loaded only when needed."""
