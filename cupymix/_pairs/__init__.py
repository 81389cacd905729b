"""The engine under every computation over pairs of points: bounds, prepared points and main loops."""
