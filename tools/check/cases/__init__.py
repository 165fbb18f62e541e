"""The cases, by the role that the device plays in them."""
