"""Sort an unlabelled image archive into categories."""
