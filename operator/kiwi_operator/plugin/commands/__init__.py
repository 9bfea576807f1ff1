"""What each command does. `cli` has their options and help, and calls their `run`."""
