"""Train an agent. `python train.py --help` shows how."""

from rl.cli import main

if __name__ == "__main__":
    main()
