"""What users and managers ask for: submissions, alterations and controls."""
