"""The additive bound on a node, which least squares and the other families share."""
