"""One module per subcommand. Each defers its slow imports until its command runs."""
