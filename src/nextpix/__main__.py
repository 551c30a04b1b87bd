"""`python -m nextpix`."""

from nextpix.cli import main

if __name__ == "__main__":
    main()
