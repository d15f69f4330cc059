"""The implementation of `pointmix loadtest`: generate requests, time them, and summarize."""
