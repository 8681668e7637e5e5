from pathlib import Path

from pipelines.config.composing import compose
from pipelines.core.errors import UserError
from pipelines.runs.experiment import Experiment
from pipelines.system import runtime, storage


def check(
    *,
    overrides: list[str],
    output: Path = Path("outputs/check.json"),
    config_dir: Path | None = None,
) -> None:
    """Usage: pipelines check [output=FILE] [OVERRIDES]

    Reads every example as training would, and reports all problems at once, with counts, class
    balance, sizes and channel statistics. Exits with 1 if there are errors; warnings do not
    count. Takes the overrides of `pipelines train`.

      output=FILE   the same as JSON; default: outputs/check.json
    """
    experiment = Experiment(compose(overrides, config_dir))
    experiment.check_root()
    runtime.start()
    from pipelines.inspection import audit, audit_tables

    dataset = experiment.dataset()
    findings = audit.audit(dataset, experiment.root(dataset))
    audit_tables.show(findings)
    output = output if output.suffix else output / "check.json"
    storage.write_json(output, findings)
    verdict = f"{findings['errors']} errors, {findings['warnings']} warnings. Written to {output}"
    if findings["errors"]:
        raise UserError(verdict)
    print(verdict)
