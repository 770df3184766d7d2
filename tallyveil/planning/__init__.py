"""Choosing a budget from public facts: expected errors, accuracy targets, waste, and the cost of a split spine."""
