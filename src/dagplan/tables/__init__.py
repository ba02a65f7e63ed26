"""Files in, paths out. Imports no torch, so that `dagplan solve` starts quickly."""
