"""Advice on a budget, from forecasts: what it buys, what it wastes, and the least that meets some targets."""
