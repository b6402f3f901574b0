"""`pragdiv explore`: a page for trying decoders on one game. It takes the keys of evaluate.py."""

import argparse
from pathlib import Path

from pragdiv.scripts import command


def add_explore(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("keys", nargs="*", metavar="KEY=VALUE", help=f"as for {command('evaluate')}")
    add_address(parser, port=8000)
    add_config_dir(parser)
    parser.set_defaults(run=_explore)


def add_address(parser: argparse.ArgumentParser, port: int) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="(default: 127.0.0.1, this machine only)")
    parser.add_argument("--port", type=_port, default=port, help=f"0 takes a free one (default: {port})")


def add_config_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config-dir", type=Path, help="a folder of your own config files")


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text} is no port. Give a number from 0 to 65535.")
    return int(text)


def _explore(options: argparse.Namespace) -> None:
    from pragdiv.web.server import is_loopback, serve  # isort: skip (refuses at once if Flask is missing)
    from pragdiv.web.explore.app import explorer_app
    from pragdiv.web.explore.explorer import Explorer

    print("Loading the models", flush=True)
    explorer = Explorer(options.keys, options.config_dir)
    if not is_loopback(options.host):
        print(f"Warning: anyone who can reach {options.host} can see your pictures and use your models.")
    serve(explorer_app(explorer, local=is_loopback(options.host)), "Explorer", options.host, options.port)
