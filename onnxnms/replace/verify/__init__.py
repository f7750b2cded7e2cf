"""Verifying a host whose own NMS was replaced."""
