"""Trained models with their cards: listing, loading and exporting."""
