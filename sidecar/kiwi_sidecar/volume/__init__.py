"""A store's volume: its layout, its state, the gate, and the ways to create one."""
