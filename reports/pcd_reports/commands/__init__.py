"""One module per subcommand. Each defines `command`, which imports its heavy parts when called."""
