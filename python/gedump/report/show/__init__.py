"""What `gedump show`, `ls` and `explain` tell, as plain data and as text."""
