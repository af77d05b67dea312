"""A TOML file of steps, each with the options of a command."""

import contextlib
import difflib
import json
import os
import re
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from silo.engine.handover import as_variable, variables_of
from silo.engine.job import Job, Outcome
from silo.engine.pool.process import Host
from silo.errors import OptionError, SiloError
from silo.files import hub
from silo.files.paths import folder_at, location_of
from silo.jobs import JOBS, job_class
from silo.options import essence
from silo.phrases import excerpt, flag, listing
from silo.preparing.intake import Intake
from silo.preparing.request import Request
from silo.report.progress import Reporter
from silo.sources.resolve import Paths
from silo.tasks import TASKS, task_class
from silo.variables import Variable

_REFERRING = ("data", "seen", "against", "like")
_VARIABLE = re.compile(r"(?P<escape>\$)?\$\{(?P<name>[A-Za-z_]\w*)\}")


@dataclass(frozen=True)
class RecipeStep:
    job: Job
    needs: set[str]
    variables: dict[str, str]
    """What a command that follows gets in its environment."""


class Recipe:
    def __init__(self, path: str | os.PathLike[str], overrides: dict[str, Any]) -> None:
        """Checks all steps. `overrides` are options of running that outrank the file's."""
        self._name, self._folder, self._overrides = os.fspath(path), Path(path).absolute().parent, overrides
        try:
            tables = tomllib.loads(Path(path).read_text("utf-8-sig"))
        except (OSError, ValueError, RecursionError) as error:
            raise OptionError(f"{path}: expected a recipe in TOML ({getattr(error, 'strerror', error)})") from error
        if loose := [name for name, table in tables.items() if not isinstance(table, dict)]:
            raise OptionError(f"{path}: expected {listing(loose)} inside a step such as [train], or under [defaults]")
        self._defaults = _with_underscores(tables.pop("defaults", {}))
        self._unused_defaults = set(self._defaults) - {"out"}
        self.steps: dict[str, RecipeStep] = {}
        for name, table in tables.items():
            with self._inside(name):
                self.steps[name] = self._step(name, _with_underscores(table))
        if self._unused_defaults or not self.steps:
            found = (
                f"no step has the option {listing(sorted(self._unused_defaults))}" if self.steps else "it has no step"
            )
            raise OptionError(f'{path}: {found}. A step is a table with a command, as in run = "text".')

    def chosen(self, names: Sequence[str]) -> list[str]:
        """Gives these steps and those that they refer to, in the file's order. Without names, it gives all."""
        if unknown := [name for name in names if name not in self.steps]:
            raise OptionError(f"{self._name}: expected one of the steps {listing(self.steps)}, got {listing(unknown)}")
        wanted = set(names or self.steps)
        for name, step in reversed(self.steps.items()):
            wanted |= step.needs if name in wanted else set()
        return [name for name in self.steps if name in wanted]

    def run(
        self, names: list[str], reporter: Reporter, host: Host, *, is_dry: bool, slice: str | None = None
    ) -> Iterator[tuple[str, Outcome]]:
        """Performs these steps, and of the first only a `slice` if one is given.

        A missing file or tokenizer in the last step shows before the first starts.
        """
        jobs = {name: self.steps[name].job for name in names}
        if slice is not None:
            with self._inside(names[0]):
                if not isinstance(first := jobs[names[0]], Intake):
                    raise OptionError(f"{flag('slice')} divides the first step, which must read files of records")
                jobs[names[0]] = replace(first, slice=slice)
        pending = {path for step in self.steps.values() for path in step.variables.values()}
        for name in names:
            with self._inside(name):
                self.steps[name].job.check_sources(pending)
        for name, job in jobs.items():
            reporter.note(f"step {name}")
            with self._inside(name):
                outcome = job.forecast(pending, reporter, host) if is_dry else job.perform(reporter, host)
            yield name, outcome
            if not outcome.goes_on:
                return  # The slice that publishes goes on with the other steps.

    @contextlib.contextmanager
    def _inside(self, name: str) -> Iterator[None]:
        """Paths start at the file's folder, wherever it is run from."""
        try:
            with contextlib.chdir(self._folder):
                yield
        except SiloError as error:
            raise type(error)(f"{self._name}, [{name}]: {error}") from error

    def _step(self, name: str, given: dict[str, Any]) -> RecipeStep:
        if not re.fullmatch(r"\w[\w-]*", name):
            raise OptionError("expected a name of letters, digits, hyphens and underscores")
        if (command := given.pop("run", None)) not in (commands := [*TASKS, *JOBS]):
            raise OptionError(f"expected run = one of {listing(commands)}, got {excerpt(command)}")
        variable = str(given.pop("env", f"{Variable.SILO_DATA.name}_{as_variable(name)}"))
        task = task_class(command) if command in TASKS else None
        kind = Request if task else job_class(command)
        known = {"out", kind.source_name, *_options(kind), *(_options(task) if task else ())} - {"dry_run"}
        for key in given.keys() - known:
            nearest = listing(difflib.get_close_matches(key, known, 3, 0))
            raise OptionError(f"{command} has no option {excerpt(key)}. The nearest are {nearest}.")
        defaults = {key: value for key, value in self._defaults.items() if key in known - {"out"}}
        self._unused_defaults -= defaults.keys()
        if "like" in given:  # What the other step was given counts for more than the defaults.
            inherited = {"tokenizer", "revision", "special", *task.declared} if task else set()
            defaults = {key: value for key, value in defaults.items() if key not in inherited}
        values: dict[str, Any] = (
            {"out": f"{self._defaults.get('out', 'prepared')}/{name}"} | defaults | given | self._overrides
        )
        values = {key: _typed(_expanded(value), value, key, task, kind) for key, value in values.items()}
        for key in ("like",) if kind.takes_several else ("data", "like"):
            if not isinstance(values.get(key, ""), str):
                remedy = "To join sources, list their files in the inputs of one step."
                raise OptionError(f"{key}: expected one dataset, got {excerpt(values[key])}. {remedy}")
        needs: set[str] = set()
        values |= {key: self._resolved(values[key], needs) for key in _REFERRING if key in values}
        required = {
            kind.source_name,
            *(key for key, each in kind.declared.items() if each.flag.get("required")),
        }
        if lacking := sorted(required - values.keys()):
            raise OptionError(f"{command} needs {listing(lacking)}")
        if task:
            values["task"] = task(**{key: values.pop(key) for key in task.declared if key in values})
        if "inputs" in values:
            values["inputs"] = Paths(self._input(path, needs) for path in _paths(values["inputs"]))
        job = kind(**values)
        job = replace(job, owner=f"{self._seen_from(job)} [{name}]")
        variables = variables_of(job, variable)
        for other, step in self.steps.items():
            if twice := (variables.keys() & step.variables.keys()) | (
                {*variables.values()} & {*step.variables.values()}
            ):
                raise OptionError(f"{min(twice)} is that of [{other}] too. Give one another out or env.")
        self._refuse_to_replace_what_is_read(job)
        return RecipeStep(job, needs, variables)

    def _seen_from(self, job: Job) -> str:
        """Names the recipe in a way that holds when it is moved together with its outputs."""
        out, own = location_of(str(folder_at(job.out))), os.path.realpath(self._folder / Path(self._name).name)
        return os.path.relpath(own, out) if os.path.isabs(out) else Path(own).name

    def _refuse_to_replace_what_is_read(self, job: Job) -> None:
        """Refuses an output that an earlier step reads or writes, since each run would undo that step's work."""
        for out in map(location_of, job.outputs().values()):
            for name, step in self.steps.items():
                if out in (location_of(str(folder_at(path))) for path in _datasets_of(step.job)):
                    raise OptionError(f"its output {out} is read or written by [{name}]. Give it another out.")

    def _input(self, path: str, needs: set[str]) -> str:
        """Gives the files that an earlier step writes for @NAME, and any other input as it is."""
        step = self.steps.get(path[1:]) if path.startswith("@") else None
        if step is None:
            return path
        if step.job.writes_datasets:
            raise OptionError(f"inputs: expected files of records, but {path} is a prepared dataset")
        needs.add(path[1:])
        return step.job.outputs()[""]

    def _resolved(self, value: Any, needs: set[str]) -> Any:
        """Gives an earlier step's dataset for @NAME, and a part of a split for @NAME/PART."""
        if isinstance(value, dict) and all(isinstance(each, str) for each in value.values()):
            return {name: self._resolved(each, needs) for name, each in value.items()}
        if isinstance(value, list) and all(isinstance(each, str) for each in value):
            return [self._resolved(each, needs) for each in value]
        if not isinstance(value, str):
            raise OptionError(f"expected the names of datasets, got {excerpt(value)}")
        if not value.startswith("@"):
            return value
        datasets = {
            f"@{name}/{part}".rstrip("/"): path
            for name, step in self.steps.items()
            if step.job.writes_datasets
            for part, path in step.job.outputs().items()
        }
        if value not in datasets:
            raise OptionError(f"expected a dataset of an earlier step ({listing(datasets)}), got {excerpt(value)}")
        needs.add(value[1:].partition("/")[0])
        return datasets[value]


def _datasets_of(job: Job) -> list[str]:
    """Lists those that a job reads and writes."""
    return [path for path in (*job.sources(), *job.outputs().values()) if not hub.is_on_hub(path)]


def _expanded(value: Any) -> Any:
    """Replaces each ${NAME} with that variable of the environment. $${NAME} stays, with one $."""

    def looked_up(found: re.Match[str]) -> str:
        if not found["escape"] and found["name"] not in os.environ:
            raise OptionError(f"the variable {found['name']} is not set. Set it, or write ${found[0]} for the text.")
        return found[0][1:] if found["escape"] else os.environ[found["name"]]

    if isinstance(value, dict):
        return {key: _expanded(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_expanded, value))
    return _VARIABLE.sub(looked_up, value) if isinstance(value, str) else value


def _typed(value: Any, written: Any, option: str, *kinds: Any) -> Any:
    """Reads a variable's text as the number, or the true or false, that its option takes."""
    types = (essence(field.type)[0] for kind in kinds if kind for field in fields(kind) if field.name == option)
    if value != written and next(types, None) in (int, float, bool):
        with contextlib.suppress(ValueError, TypeError):
            return json.loads(value)
    return value


def _options(kind: Any) -> list[str]:
    return [name for name, each in kind.declared.items() if "hidden" not in each.flag]


def _with_underscores(table: dict[str, Any]) -> dict[str, Any]:
    return {key.replace("-", "_"): value for key, value in table.items()}


def _paths(given: Any) -> Paths:
    paths = Paths(given if isinstance(given, list) else [given])
    if not paths or not all(isinstance(path, str) and path != "-" for path in paths):
        raise OptionError(f"inputs: expected a list of files, folders or globs, got {excerpt(given)}")
    return paths
