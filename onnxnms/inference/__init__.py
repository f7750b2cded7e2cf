"""Detections and drawings for pictures."""
