"""The subcommands that need no mount, and the command line's help."""
