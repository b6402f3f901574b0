"""How the user starts the three scripts, for the commands that messages and reports tell them to run."""

from pathlib import Path


def command(script: str) -> str:
    """Return what runs train, evaluate or sweep. An installed package has no train.py."""
    in_checkout = not Path(__file__).with_name("conf").is_dir()  # which installing moves into the package
    return f"python {script}.py" if in_checkout else f"pragdiv-{script}"
