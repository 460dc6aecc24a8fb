"""`acl.json` and the environment."""
