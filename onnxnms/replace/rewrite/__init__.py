"""Putting our suppression in the place of a host's own NMS nodes."""
