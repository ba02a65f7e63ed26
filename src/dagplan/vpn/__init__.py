"""The Value Prediction Network: a learned model of rewards and values, and a planner over it."""
