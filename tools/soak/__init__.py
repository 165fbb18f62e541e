"""Mixed operations on a lab full of faults, with every byte checked. See docs/testing.md."""
