"""The parser for the commands that need no Trainer, and so must start at once."""

import argparse
from collections.abc import Sequence

from dagplan.cli import COMMANDS
from dagplan.core.errors import check_choice


class SimpleParser(argparse.ArgumentParser):
    def __init__(self, command: str) -> None:
        super().__init__(f"dagplan {command}", description=COMMANDS[command], allow_abbrev=False)

    def parse(self, args: Sequence[str]) -> argparse.Namespace:
        """Like `parse_args`, but a misspelt option gets a suggestion."""
        options, unknown = self.parse_known_args(args)
        for word in unknown:
            check_choice("option", word.partition("=")[0], [action.option_strings[0] for action in self._flags])
        return options

    @property
    def _flags(self) -> list[argparse.Action]:
        return [action for action in self._actions if action.option_strings]
