"""A digest of a user's function, which changes when the function does and not otherwise."""
