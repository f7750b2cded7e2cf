"""What the checks of docs/edge.md share: the converters, and counting what comes back."""
