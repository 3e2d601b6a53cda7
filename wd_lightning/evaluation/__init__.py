"""Rollouts, baselines and scores."""
