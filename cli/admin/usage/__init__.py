"""`nostray usage`: what was asked for, beside what was used."""
