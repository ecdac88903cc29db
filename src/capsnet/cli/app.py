"""Parsing the command line, and turning a user's mistake into one message."""

import io
import json
import os
import sys
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cyclopts

from capsnet.errors import CapsnetError, unknown_name
from capsnet.launch import is_one_of_several, rank
from capsnet.text import printable

# A command's module is imported only when it is called, which keeps --help quick.
COMMANDS = {
    "compare": ("studies:compare", "Find out whether capsules help on DATA."),
    "train": ("models:train", "Train one model on DATA."),
    "eval": ("models:evaluate", "Score a saved model on DATA."),
    "predict": ("models:predict", "Print a saved model's answers as CSV."),
    "redraw": ("models:redraw", "Draw images after a transformation, with an autoencoder."),
    "explain": ("sharing:explain", "Write an interactive page that looks inside a model."),
    "export": ("sharing:export", "Write a saved model as one ONNX file."),
    "study": ("studies:study", "Test a published claim about capsules."),
    "list": ("catalogue:show", "Show the models, data sets, routing algorithms and studies."),
    "bench": ("timing:bench", "Time the models on this machine."),
    "doctor": ("diagnosis:doctor", "Show what runs where, and check the kernels on this machine."),
}
SHARED_COMMANDS = ("compare", "train", "study")
"""Under torchrun, every process works on these. Any other command is left to the first."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        _run(sys.argv[1:] if arguments is None else arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        return 141  # The reader, such as `head`, has enough.
    except cyclopts.CycloptsError as error:
        return _fail(f"Error: {error}\nSee --help for what this command takes.", 2)
    except (CapsnetError, OSError) as error:
        return _fail(f"Error: {error}", 1)
    except KeyboardInterrupt as interrupt:
        return _fail(f"Interrupted. {interrupt}".strip(), 130)
    finally:
        _drop_unwritable_output()
    return 0


def _run(arguments: Sequence[str]) -> None:
    if is_one_of_several() and arguments and arguments[0] in SHARED_COMMANDS:
        from capsnet.training.team import together

        with together():
            _create_app()(arguments)
    elif rank() == 0:
        _create_app()(arguments)


def _create_app() -> cyclopts.App:
    app = cyclopts.App(
        name="capsnet",
        help="Capsule networks, and fair comparisons of them with CNNs.",
        help_format="plaintext",
        version=_version,
        config=_apply_config,
        default_parameter=cyclopts.Parameter(negative_iterable=(), negative_none=()),
        result_action="return_none",
        print_error=False,
        exit_on_error=False,
        suppress_keyboard_interrupt=False,
    )
    for order, (name, (target, summary)) in enumerate(COMMANDS.items()):
        app.command(f"capsnet.cli.{target}", name=name, help=summary, sort_key=order)
    return app


def _version() -> str:
    from importlib.metadata import version

    return f"capsnet {version('capsnet')}"


def _apply_config(
    app: cyclopts.App, commands: tuple[str, ...], arguments: cyclopts.ArgumentCollection
) -> None:
    """Fill in what the command line left unset from the command's table in the --config file."""
    for token in (token for each in arguments if each.name == "--config" for token in each.tokens):
        try:
            tables = tomllib.loads(Path(token.value).read_text("utf-8-sig"))
        except (OSError, ValueError) as error:
            raise CapsnetError(f"Expected a UTF-8 TOML file at {token.value}: {error}") from error
        for name in tables.keys() - COMMANDS.keys():
            raise CapsnetError(
                f"Expected {token.value} to hold options under a command's name, such as "
                f"[{commands[0]}]. {unknown_name('command', name, COMMANDS)}"
            )
        flagged = [each for each in arguments if each.name == "--model-options" and each.tokens]
        cyclopts.config.Dict(tables, source=token.value)(app, commands, arguments)
        for argument in flagged:
            _merge_model_options(argument, tables.get(commands[0], {}))


def _merge_model_options(argument: cyclopts.Argument, table: dict[str, Any]) -> None:
    """One model option among the flags would otherwise hide all those in the file."""
    given = {token.keys[0].replace("-", "_") for token in argument.tokens if token.keys}
    for name, value in (table.get("model_options") or table.get("model-options", {})).items():
        if name.replace("-", "_") not in given:
            argument.tokens.append(
                cyclopts.Token(keys=(name,), value=json.dumps(value, default=str))
            )


def _drop_unwritable_output() -> None:
    """Python flushes once more on its way out, and would complain of a closed pipe or full disk."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _fail(message: str, status: int) -> int:
    if is_one_of_several():
        from capsnet.training.team import first_to_report

        if not first_to_report():
            return status
    print(printable(message), file=sys.stderr)
    return status
