"""Rules about jobs that the daemons, the shepherd and the commands must all apply alike."""
