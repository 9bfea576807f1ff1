"""Everything that touches a store's volume."""
