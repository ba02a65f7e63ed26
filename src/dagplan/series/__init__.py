"""What every task on a time series needs: its files, splits by time, episodes, causal features and schedules."""
