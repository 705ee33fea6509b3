"""From a goal to a form for each layer."""
