"""Baselines for the objectives in which a UAV hears one user at a time, and so must choose an order of visits."""
