"""One short function for each command, joining the parts."""
