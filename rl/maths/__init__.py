"""Pure functions, each named as its paper names it."""
