"""The `towpath` command. Each subcommand is imported only when it is run, so that the light ones stay quick."""
