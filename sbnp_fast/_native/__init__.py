"""The build puts the compiled libraries here."""
