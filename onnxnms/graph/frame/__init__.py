"""What `frame` and `masks` put before and after a patched detector."""
