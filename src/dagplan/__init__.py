"""Learn to choose paths through directed acyclic graphs from partial observations."""
