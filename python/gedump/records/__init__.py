"""Plain records of where, when and what. They know no file format."""
