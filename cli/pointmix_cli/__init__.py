"""The `pointmix` command."""
