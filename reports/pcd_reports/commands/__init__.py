"""One module per subcommand. Each defines `command` and imports its heavy parts only when called."""
