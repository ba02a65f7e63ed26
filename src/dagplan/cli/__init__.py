"""The `dagplan` command. It imports torch and Lightning only for the commands that need them."""

import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence

from dagplan.core.errors import InputError, check_choice, printable

COMMANDS = {
    "fit": "Train a model, fine-tune one (--pretrained) or resume a run (--ckpt_path).",
    "validate": "Score a model on the validation split, beside the baselines and the optimum.",
    "test": "Score a model on the test split, beside the baselines and the optimum.",
    "predict": "Write a model's paths. The graphs need no rewards.",
    "solve": "Write the exact best paths. It needs no model.",
    "zoo": "List the pretrained models.",
    "export": "Turn a run's checkpoint into a slim model with a card.",
}
HELP = f"""usage: dagplan COMMAND [options]

Learn to choose paths through directed acyclic graphs from partial observations.

commands:
{chr(10).join(f"  {name:<10}{text}" for name, text in COMMANDS.items())}

examples:
  dagplan fit --config oass-routing
  dagplan fit --config oass --data.path trips/ --data.horizon 2 --data.known "[length_km]" --run_dir runs/trips
  dagplan fit --pretrained oass-routing --data.path trips/ --data.horizon 2
  dagplan predict --pretrained runs/trips/best.ckpt --data.path new/ --out paths.csv
  dagplan solve trips/ --out best.csv

`dagplan COMMAND --help` lists a command's options."""


class _WithoutPandas:
    """Hides pandas. Arrow imports it only to ask whether an array is a Series, which is a third of a start-up."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name, name=name)


def program() -> int:
    """`main`, for a process that does nothing else."""
    # Imports make a million objects and no garbage. Looking through them again and again slows the start-up.
    gc.set_threshold(100_000)
    # By default torch's threads spin between operations. Beside other work, a fit then takes ten times as long.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    warnings.filterwarnings("ignore", ".*torch.jit.script")  # PyG calls it on import, for layers that we do not use.
    if sys.argv[1:2] == ["solve"]:
        sys.meta_path.insert(0, _WithoutPandas())
    try:
        return main()
    finally:
        if "triton" not in sys.modules:  # It would list its objects as leaks.
            gc.freeze()


def main(args: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a name that the terminal's encoding lacks
    command, *options = (sys.argv[1:] if args is None else args) or ["--help"]
    if command in ("-h", "--help"):
        print(HELP)
        return 0
    if command == "--version":
        from importlib.metadata import version

        print("dagplan", version("dagplan"))
        return 0
    try:
        _run(command, options)
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, OSError) as error:
        print("error:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


def _run(command: str, options: Sequence[str]) -> None:
    check_choice("command", command, COMMANDS)
    if command == "solve":
        from dagplan.cli.solve import solve

        solve(options)
    elif command == "zoo":
        from dagplan.cli.zoo import zoo

        zoo(options)
    elif command == "export":
        from dagplan.cli.zoo import export

        export(options)
    else:
        from dagplan.cli.commands import run

        run(command, options)
