"""The Grid Engine commands. Workflow tools parse their texts, so those are Grid Engine's."""
