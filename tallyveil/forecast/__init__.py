"""The errors that a budget will give, from public facts alone. `tables.forecasts` is the way in."""
