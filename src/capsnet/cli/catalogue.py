"""The command that shows what there is to choose from."""

from typing import Annotated, Literal

from cyclopts import Parameter

Kind = Literal["models", "trained", "data", "routing", "studies"]


def show(kind: Annotated[Kind | None, Parameter(help="Show only these.")] = None, /) -> None:
    from capsnet.data import list_datasets
    from capsnet.inference.model_file import SHIPPED_MODELS
    from capsnet.models import list_models, model_options
    from capsnet.routing.algorithm import find_algorithm, list_algorithms
    from capsnet.studies import list_studies

    models = {
        name: f"{summary}\n{_options(model_options(name))}".strip() if kind else summary
        for name, summary in list_models().items()
    }
    algorithms = {name: find_algorithm(name).__doc__ or "" for name in list_algorithms()}
    sections = {
        "models": ("Models", models),
        "trained": ("Trained models", SHIPPED_MODELS),
        "data": ("Data sets", list_datasets()),
        "routing": ("Routing", {name: doc.split("\n")[0] for name, doc in algorithms.items()}),
        "studies": ("Studies", list_studies()),
    }
    for title, entries in [sections[kind]] if kind else sections.values():
        print(f"{title}:")
        width = max(map(len, entries))
        for name, summary in entries.items():
            print(f"  {name:<{width}}  {summary}".replace("\n", "\n" + " " * (width + 4)))
    if not kind:
        print("'capsnet list models' also shows each model's options.")


def _options(defaults: dict[str, object]) -> str:
    return " ".join(
        name if value is None else f"{name}={value}" for name, value in defaults.items()
    )
