"""The entry point of `python -m pointmix_cli`."""

from .main import main

main()
