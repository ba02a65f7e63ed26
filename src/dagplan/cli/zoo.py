"""`dagplan zoo` and `dagplan export`."""

from collections.abc import Sequence
from pathlib import Path

from dagplan.cli.quiet import quiet
from dagplan.cli.simple import SimpleParser
from dagplan.cli.tables import aligned
from dagplan.cli.user_files import REGISTRIES, registered_name
from dagplan.core.errors import InputError
from dagplan.zoo.cards import HEADER, zoo_rows


def zoo(args: Sequence[str]) -> None:
    parser = SimpleParser("zoo")
    parser.add_argument("--folder", help="a folder of your own exported models; by default, those that ship")
    parser.add_argument("--markdown", action="store_true", help="print a Markdown table")
    options = parser.parse(args)
    rows = zoo_rows(options.folder)
    if not rows:
        raise InputError(f"There are no exported models in {options.folder}.")
    if options.markdown:
        print(*(f"| {' | '.join(row)} |" for row in (HEADER, ["---"] * len(HEADER), *rows)), sep="\n")
    else:
        print(aligned([HEADER, *rows], left=3))


def export(args: Sequence[str]) -> None:
    parser = SimpleParser("export")
    parser.add_argument("checkpoint", help="usually a run's best.ckpt")
    parser.add_argument("name", help="the model's name")
    parser.add_argument("--folder", default="checkpoints", help="where to put NAME/; by default ./checkpoints")
    parser.add_argument("--data.path", dest="data", help="the run's data, if it has moved")
    parser.add_argument("--credit", help="whose data the model was trained on")
    parser.add_argument("--sample", help="a small file in the data's format to keep with the model, and score it on")
    parser.add_argument("--replace", action="store_true", help="overwrite an exported model of this name")
    parser.add_argument("--onnx", action="store_true", help="also write model.onnx, if the policy is only a network")
    for option in REGISTRIES:
        parser.add_argument(f"--{option}", metavar="FILE.py:Name", help="as the run was given it, if it is your own")
    options = vars(parser.parse(args))

    from dagplan.zoo.export import export_model

    with quiet():
        for option in REGISTRIES:
            registered_name(option, options.pop(option))
        home: Path = export_model(**options)
    print(aligned([HEADER, *(row for row in zoo_rows(home.parent) if row[0] == home.name)], left=3))
    print(f"Use it with: --pretrained {home}")
