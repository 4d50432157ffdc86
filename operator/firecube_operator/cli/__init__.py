"""The commands for a cluster. They run on the user's machine, and the controllers never import them."""
