"""Plain data, checked once: options, methods, layouts, outputs and the manifest."""
