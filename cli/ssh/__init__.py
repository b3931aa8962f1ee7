"""Keeps what a job starts over ssh in the job: its own `ssh`, and sshd's PAM helper."""
