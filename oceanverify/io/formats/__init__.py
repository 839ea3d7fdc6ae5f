"""One module for each convention of observation file."""
