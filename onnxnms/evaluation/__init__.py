"""Scoring a detector against labels, tuning its settings, and reporting both."""
