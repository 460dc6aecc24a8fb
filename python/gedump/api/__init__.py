"""The public functions that explain. Each loads files, has them judged, and has the result put in words."""
