"""What the trading, execution and battery tasks share. Imports no torch."""
