"""The `trtkit` command. Until the arguments are parsed it imports only the standard library."""
